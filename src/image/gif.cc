#include <algorithm>
#include <optional>

#include "image/codec.h"
#include "image/padding.h"

// giflib rewrites its whole table at every clear code, so a file of those would hold a thread for
// minutes. Here a code costs no more than the pixels that it yields.

namespace plimsoll::image {
namespace {

constexpr ImageFormat kFormat = ImageFormat::kGif;

// Up to the pixels of its first frame.
struct GifFile {
  ImageSize size;
  int left = 0;
  int top = 0;
  ImageSize frame_size;
  bool is_interlaced = false;
  std::string_view colours;  // RGB; empty for shades of grey
  std::optional<uint8_t> transparent_index;
  std::string_view pixels;
};

std::string_view read_colours(ByteReader& reader, uint8_t flags) {
  return reader.take((flags & 0x80) != 0 ? kRgbPixelBytes * (2 << (flags & 7)) : 0);
}

void read_extension(ByteReader& reader, GifFile& gif) {
  constexpr uint8_t kGraphicControl = 0xf9;
  const uint8_t label = reader.byte();
  std::string_view block = reader.take(reader.byte());
  if (label == kGraphicControl && block.size() >= 4 && (block[0] & 1) != 0) {
    gif.transparent_index = static_cast<uint8_t>(block[3]);
  }
  while (!block.empty()) block = reader.take(reader.byte());
}

GifFile parse(std::string_view file) {
  ByteReader reader(kFormat, file);
  const auto read_number = [&] { return static_cast<int>(reader.little_endian(2)); };
  GifFile gif;
  reader.take(6);
  const ImageSize screen{read_number(), read_number()};
  const uint8_t screen_flags = reader.byte();
  reader.take(2);
  gif.colours = read_colours(reader, screen_flags);

  for (uint8_t kind = reader.byte(); kind != ','; kind = reader.byte()) {
    if (kind == ';') fail_damaged(kFormat, "it has no frame");
    if (kind == '!') read_extension(reader, gif);
  }
  gif.left = read_number();
  gif.top = read_number();
  const ImageSize frame{read_number(), read_number()};
  gif.frame_size = checked_size(kFormat, frame.width, frame.height);
  gif.size = checked_size(kFormat, std::max(screen.width, gif.left + frame.width),
                          std::max(screen.height, gif.top + frame.height));
  const uint8_t flags = reader.byte();
  gif.is_interlaced = (flags & 0x40) != 0;
  if (const std::string_view own = read_colours(reader, flags); !own.empty()) gif.colours = own;
  gif.pixels = reader.rest();
  return gif;
}

// Expands LZW codes into palette indices.
class IndexReader {
 public:
  explicit IndexReader(std::string_view pixels)
      : bytes_(kFormat, pixels), index_bits_(bytes_.byte()) {
    if (index_bits_ < 1 || index_bits_ >= kMostCodeBits)
      fail_damaged(kFormat, "its code size is not valid");
    clear();
  }

  uint8_t next() {
    while (pending_count_ == 0) expand(read_code());
    return pending_[--pending_count_];
  }

 private:
  static constexpr int kMostCodeBits = 12;
  static constexpr int kMostCodes = 1 << kMostCodeBits;
  static constexpr int kNoCode = -1;

  int clear_code() const { return 1 << index_bits_; }
  int end_code() const { return clear_code() + 1; }

  void clear() {
    code_bits_ = index_bits_ + 1;
    code_count_ = end_code() + 1;
    previous_ = kNoCode;
  }

  int read_code() {
    for (; held_bits_ < code_bits_; held_bits_ += 8) {
      if (block_bytes_ == 0) block_bytes_ = bytes_.byte();
      if (block_bytes_-- == 0) fail_truncated(kFormat);
      held_ |= uint32_t{bytes_.byte()} << held_bits_;
    }
    const int code = static_cast<int>(held_ & ((1U << code_bits_) - 1));
    held_ >>= code_bits_;
    held_bits_ -= code_bits_;
    return code;
  }

  void expand(int code) {
    if (code == clear_code()) return clear();
    if (code == end_code()) fail_truncated(kFormat);
    if (code > code_count_ || (code == code_count_ && previous_ == kNoCode)) {
      fail_damaged(kFormat, "it uses a code that it never defined");
    }
    int link = code;
    if (code == code_count_) {  // the very code that this step defines
      pending_[pending_count_++] = first_index_;
      link = previous_;
    }
    for (; link > end_code(); link = prefixes_[link]) pending_[pending_count_++] = suffixes_[link];
    first_index_ = pending_[pending_count_++] = static_cast<uint8_t>(link);

    if (previous_ != kNoCode && code_count_ < kMostCodes) {
      prefixes_[code_count_] = static_cast<uint16_t>(previous_);
      suffixes_[code_count_++] = first_index_;
    }
    if (code_count_ >= 1 << code_bits_ && code_bits_ < kMostCodeBits) ++code_bits_;
    previous_ = code;
  }

  ByteReader bytes_;
  int index_bits_;
  int block_bytes_ = 0;
  uint32_t held_ = 0;
  int held_bits_ = 0;
  int code_bits_ = 0;
  int code_count_ = 0;
  int previous_ = kNoCode;
  uint8_t first_index_ = 0;  // of the previous code
  std::array<uint16_t, kMostCodes> prefixes_{};
  std::array<uint8_t, kMostCodes> suffixes_{};
  std::array<uint8_t, kMostCodes> pending_{};  // last first
  int pending_count_ = 0;
};

Palette palette_of(const GifFile& gif, std::optional<Rgb> background) {
  Palette palette;
  ByteReader colours(kFormat, gif.colours);
  for (size_t index = 0; index < palette.size(); ++index) {
    const auto grey = static_cast<uint8_t>(index);
    if (gif.colours.empty()) palette[index] = {grey, grey, grey};
    if (!colours.rest().empty()) palette[index] = {colours.byte(), colours.byte(), colours.byte()};
  }
  if (gif.transparent_index && background) palette[*gif.transparent_index] = *background;
  return palette;
}

StoredImage probe(std::string_view file) {
  return {parse(file).size};
}

void decode(std::string_view file, const Canvas& canvas) {
  const GifFile gif = parse(file);
  const Palette palette = palette_of(gif, canvas.background());
  if (gif.frame_size != gif.size) canvas.fill(palette[gif.transparent_index.value_or(0)]);

  IndexReader indices(gif.pixels);
  const auto read_rows = [&](int first, int step) {
    for (int y = first; y < gif.frame_size.height; y += step) {
      for (int x = 0; x < gif.frame_size.width; ++x) {
        canvas.put(gif.left + x, gif.top + y, palette[indices.next()]);
      }
    }
  };
  if (!gif.is_interlaced) return read_rows(0, 1);
  read_rows(0, 8);
  read_rows(4, 8);
  read_rows(2, 4);
  read_rows(1, 2);
}

void check_ending(std::string_view file, uint8_t* /*scratch*/) {
  if (!without_zero_padding(file).ends_with({"\0;", 2})) fail_truncated(kFormat);
}

}  // namespace

constinit const Codec kGifCodec = {probe, decode, check_ending};

}  // namespace plimsoll::image
