#include "image/decode.h"

#include "base/error.h"
#include "image/codec.h"
#include "image/sniff.h"

namespace plimsoll {
namespace {

struct KnownFormat {
  std::string_view name;
  const image::Codec* codec;
};

// In the order of ImageFormat.
constexpr KnownFormat kFormats[] = {
    {"JPEG", &image::kJpegCodec}, {"PNG", &image::kPngCodec}, {"WebP", &image::kWebpCodec},
    {"GIF", &image::kGifCodec},   {"BMP", &image::kBmpCodec},
};

const image::Codec& codec_of(ImageFormat format) {
  return *kFormats[static_cast<int>(format)].codec;
}

// A BMP's orientation is only the order of its rows.
bool has_exif(ImageFormat format) {
  return format != ImageFormat::kBmp;
}

}  // namespace

std::string_view image_format_name(ImageFormat format) {
  return kFormats[static_cast<int>(format)].name;
}

ImageHeader probe_image(std::string_view file) {
  const ImageFormat format = image::sniff_format(file);
  const image::StoredImage stored = codec_of(format).probe(file);
  return {format, stored.orientation.upright(stored.size), stored.work_bytes,
          has_exif(format) ? stored.orientation : image::Orientation{}};
}

void decode_image(std::string_view file, Rgb background, std::span<uint8_t> rgb) {
  const image::Codec& codec = codec_of(image::sniff_format(file));
  const image::StoredImage stored = codec.probe(file);
  PLIMSOLL_CHECK(std::ssize(rgb) >= rgb_bytes(stored.size));
  codec.decode(file, image::Canvas(stored.size, stored.orientation, background, rgb.data()));
}

void decode_stored_image(std::string_view file, std::span<uint8_t> rgb) {
  const ImageFormat format = image::sniff_format(file);
  const image::Codec& codec = codec_of(format);
  const image::StoredImage stored = codec.probe(file);
  PLIMSOLL_CHECK(format != ImageFormat::kJpeg && std::ssize(rgb) >= rgb_bytes(stored.size));
  if (codec.check_ending != nullptr) codec.check_ending(file, rgb.data());
  const image::Orientation rows = has_exif(format) ? image::Orientation{} : stored.orientation;
  codec.decode(file, image::Canvas(stored.size, rows, std::nullopt, rgb.data()));
}

}  // namespace plimsoll
