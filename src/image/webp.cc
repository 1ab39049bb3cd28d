#include <webp/decode.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>

#include "base/byte_size.h"
#include "image/codec.h"
#include "image/exif.h"
#include "image/padding.h"
#include "image/webp_lossless.h"

namespace plimsoll::image {
namespace {

constexpr ImageFormat kFormat = ImageFormat::kWebp;
constexpr size_t kChunkHeaderBytes = 8;
constexpr size_t kLosslessHeaderBytes = 5;

struct Chunk {
  std::string_view type;
  std::string_view body;
};

Chunk read_chunk(ByteReader& reader) {
  const std::string_view type = reader.take(4);
  const std::string_view body = reader.take(reader.little_endian(4));
  if (body.size() % 2 != 0 && !reader.rest().empty()) reader.take(1);
  return {type, body};
}

// The only picture of a file, or the first of an animation.
struct Frame {
  int left = 0;
  int top = 0;
  ImageSize size;
  bool has_alpha = false;
  Chunk pixels;
  std::string_view alpha;   // the ALPH chunk's body, beside lossy pixels
  std::string_view chunks;  // those two, as libwebp takes them

  int pixel_bytes() const { return has_alpha ? 4 : kRgbPixelBytes; }
};

struct WebpFile {
  ImageSize size;
  Frame frame;
  Orientation orientation;

  bool decodes_in_place() const {
    return !frame.has_alpha && frame.size == size && orientation == Orientation{};
  }
};

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

void check_status(VP8StatusCode status) {
  // libwebp 1.5 gives that status for a damaged alpha plane too.
  if (status == VP8_STATUS_OUT_OF_MEMORY && errno == ENOMEM) throw std::bad_alloc();
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) fail_truncated(kFormat);
  if (status != VP8_STATUS_OK) fail_damaged(kFormat, "its pixels cannot be decoded");
}

// Reads as far as the first pixels, which are inside a chunk if the file is an animation.
Frame read_frame(ByteReader& reader, bool may_be_animated) {
  Frame frame;
  const char* start = nullptr;
  while (frame.pixels.type.empty()) {
    const Chunk chunk = read_chunk(reader);
    if (chunk.type == "ANMF" && may_be_animated) {
      ByteReader inside(kFormat, chunk.body);
      const int left = 2 * static_cast<int>(inside.little_endian(3));
      const int top = 2 * static_cast<int>(inside.little_endian(3));
      inside.take(10);
      frame = read_frame(inside, false);
      frame.left = left;
      frame.top = top;
      return frame;
    }
    if (chunk.type == "ALPH") {
      frame.alpha = chunk.body;
      start = chunk.type.data();
    } else if (chunk.type == "VP8 " || chunk.type == "VP8L") {
      frame.pixels = chunk;
    }
  }
  if (frame.alpha.empty() || frame.pixels.type == "VP8L") {
    frame.alpha = {};
    start = frame.pixels.type.data();
  }
  frame.chunks = {start, frame.pixels.body.data() + frame.pixels.body.size()};
  WebPBitstreamFeatures features;
  check_status(WebPGetFeatures(bytes_of(frame.chunks), frame.chunks.size(), &features));
  frame.size = checked_size(kFormat, features.width, features.height);
  frame.has_alpha = features.has_alpha != 0;
  return frame;
}

// A file that is cut after its pixels may have lost its orientation, so that is an error too.
std::string_view find_exif(ByteReader chunks) {
  while (chunks.rest().size() >= kChunkHeaderBytes) {
    if (const Chunk chunk = read_chunk(chunks); chunk.type == "EXIF") return chunk.body;
  }
  return {};
}

WebpFile parse(std::string_view file) {
  ByteReader riff(kFormat, file);
  ByteReader reader(kFormat, read_chunk(riff).body);
  reader.take(4);
  const ByteReader chunks = reader;

  WebpFile webp;
  if (!reader.rest().starts_with("VP8X")) {
    webp.frame = read_frame(reader, false);
    webp.size = webp.frame.size;
    return webp;
  }
  ByteReader header(kFormat, read_chunk(reader).body);
  header.take(4);
  const int64_t width = header.little_endian(3) + 1;
  const int64_t height = header.little_endian(3) + 1;
  webp.size = checked_size(kFormat, width, height);
  const Frame& frame = webp.frame = read_frame(reader, true);
  if (frame.left + frame.size.width > width || frame.top + frame.size.height > height) {
    fail_damaged(kFormat, "its first frame is outside its canvas");
  }
  webp.orientation = exif_orientation(find_exif(chunks));
  return webp;
}

int64_t libwebp_work_bytes(const Frame& frame) {
  if (frame.pixels.type == "VP8L") {
    ByteReader reader(kFormat, frame.pixels.body);
    reader.take(kLosslessHeaderBytes);
    return lossless_webp_work_bytes(reader.rest(), frame.size);
  }
  constexpr int kLossyColumnBytes = 160;  // for a row of macroblocks
  int64_t bytes = 64 * kKiB + int64_t{frame.size.width} * kLossyColumnBytes;
  if (!frame.alpha.empty()) {
    const bool is_compressed = (frame.alpha[0] & 3) != 0;
    bytes += 2 * frame.size.pixels();  // it reserves the plane twice
    if (is_compressed) bytes += lossless_webp_work_bytes(frame.alpha.substr(1), frame.size);
  }
  return bytes;
}

StoredImage probe(std::string_view file) {
  const WebpFile webp = parse(file);
  const Frame& frame = webp.frame;
  const int64_t copy_bytes =
      webp.decodes_in_place() ? 0 : frame.size.pixels() * frame.pixel_bytes();
  return {webp.size, webp.orientation, libwebp_work_bytes(frame) + copy_bytes};
}

void decode_frame(const Frame& frame, uint8_t* pixels) {
  WebPDecoderConfig config;
  WebPInitDecoderConfig(&config);
  config.output.colorspace = frame.has_alpha ? MODE_RGBA : MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {pixels, frame.size.width * frame.pixel_bytes(),
                          static_cast<size_t>(frame.size.pixels() * frame.pixel_bytes())};
  errno = 0;
  check_status(WebPDecode(bytes_of(frame.chunks), frame.chunks.size(), &config));
}

void decode(std::string_view file, const Canvas& canvas) {
  const WebpFile webp = parse(file);
  const Frame& frame = webp.frame;
  if (webp.decodes_in_place()) return decode_frame(frame, canvas.direct_row(0));

  const auto pixels =
      std::make_unique_for_overwrite<uint8_t[]>(frame.size.pixels() * frame.pixel_bytes());
  decode_frame(frame, pixels.get());
  if (frame.has_alpha) canvas.flatten(pixels.get(), frame.size.pixels());
  if (frame.size != webp.size) canvas.fill(canvas.background().value_or(Rgb{}));
  canvas.put_block(frame.left, frame.top,
                   {pixels.get(), frame.size, int64_t{frame.size.width} * kRgbPixelBytes});
}

// Zeros are valid pixels, and a flat picture ends in many. But an encoder writes none that the
// picture does not need.
void check_ending(std::string_view file, uint8_t* scratch) {
  constexpr size_t kMostSpareBytes = 16;
  const Frame frame = parse(file).frame;
  const std::string_view body = frame.pixels.body;
  if (body.size() - without_zero_padding(body).size() <= kMostSpareBytes) return;
  if (WebPDecodeRGBInto(bytes_of(body), body.size() - kMostSpareBytes, scratch,
                        rgb_bytes(frame.size), frame.size.width * kRgbPixelBytes) != nullptr) {
    fail_truncated(kFormat);
  }
}

}  // namespace

constinit const Codec kWebpCodec = {probe, decode, check_ending};

}  // namespace plimsoll::image
