#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <vector>

#include "base/byte_size.h"
#include "base/error.h"
#include "image/codec.h"
#include "image/exif.h"

namespace plimsoll::image {
namespace {

constexpr ImageFormat kFormat = ImageFormat::kPng;
constexpr int kChecksumBytes = 4;
constexpr int kMostPixelBytes = 8;

// The eXIf chunk may follow the pixels.
std::string_view find_exif(ByteReader chunks) {
  while (chunks.rest().size() >= 8) {
    const uint64_t bytes = chunks.big_endian(4);
    const std::string_view type = chunks.take(4);
    if (type == "IEND" || bytes + kChecksumBytes > chunks.rest().size()) break;
    if (type == "eXIf") return chunks.take(bytes);
    chunks.take(bytes + kChecksumBytes);
  }
  return {};
}

StoredImage probe(std::string_view file) {
  ByteReader reader(kFormat, file);
  if (reader.take(8) != "\x89PNG\r\n\x1a\n") fail_damaged(kFormat, "it was copied as text");
  const ByteReader chunks = reader;
  reader.take(4);
  const std::string_view type = reader.take(4);
  if (type == "CgBI") fail_input("the PNG file is in Apple's CgBI form, which is not supported");
  if (type != "IHDR") fail_damaged(kFormat, "it does not begin with its header");
  const int64_t width = reader.big_endian(4);
  const int64_t height = reader.big_endian(4);
  // zlib's window and libpng's tables; libpng's two rows, and ours.
  const int64_t work_bytes = 96 * kKiB + 3 * width * kMostPixelBytes;
  return {checked_size(kFormat, width, height), exif_orientation(find_exif(chunks)), work_bytes};
}

// libpng's decompressor, made to throw.
class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : rest_(file),
        png_(png_create_read_struct_2(PNG_LIBPNG_VER_STRING, this, on_error, on_warning, this,
                                      allocate, nullptr)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) {
      png_destroy_read_struct(&png_, nullptr, nullptr);
      throw std::bad_alloc();
    }
    png_set_read_fn(png_, this, on_read);
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  png_structp png() const { return png_; }
  png_infop info() const { return info_; }

  // An error jumps out of `calls`, so it must hold nothing that has a destructor.
  template <typename Calls>
  void run(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      if (lacks_memory_) throw std::bad_alloc();
      if (passed_end_) fail_truncated(kFormat);
      fail_damaged(kFormat, message_.data());
    }
    calls();
  }

  // With the last row libpng inflates whatever follows it, which could be gigabytes.
  void expect_last_row(int64_t width) { allowed_bytes_ = 2 * width * kMostPixelBytes + 64 * kKiB; }

 private:
  static void on_error(png_structp png, const char* message) {
    auto& reader = *static_cast<PngReader*>(png_get_error_ptr(png));
    std::string_view(message).copy(reader.message_.data(), reader.message_.size() - 1);
    png_longjmp(png, 1);
  }

  // libpng reports a refusal as it does a damaged file.
  static void* allocate(png_structp png, size_t bytes) {
    void* const block = std::malloc(bytes);
    if (block == nullptr) static_cast<PngReader*>(png_get_mem_ptr(png))->lacks_memory_ = true;
    return block;
  }

  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  static void on_read(png_structp png, uint8_t* to, size_t bytes) {
    auto& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    reader.passed_end_ = bytes > reader.rest_.size();
    if (reader.passed_end_) png_error(png, "");
    if ((png_get_io_state(png) & PNG_IO_CHUNK_DATA) != 0) {
      reader.allowed_bytes_ -= static_cast<int64_t>(bytes);
      if (reader.allowed_bytes_ < 0) png_error(png, "it has far more pixels than its header says");
    }
    std::memcpy(to, reader.rest_.data(), bytes);
    reader.rest_.remove_prefix(bytes);
  }

  std::string_view rest_;
  std::array<char, 128> message_{};
  bool lacks_memory_ = false;
  bool passed_end_ = false;
  int64_t allowed_bytes_ = std::numeric_limits<int64_t>::max();
  png_structp png_;
  png_infop info_;
};

// A grid of pixels that the file stores together.
struct Pass {
  int left, top, x_step, y_step;

  int columns(int width) const { return (width - left + x_step - 1) / x_step; }
};

constexpr Pass kWholePicture[] = {{0, 0, 1, 1}};
constexpr Pass kAdam7[] = {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
                           {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}};

void decode(std::string_view file, const Canvas& canvas) {
  PngReader reader(file);
  png_structp png = reader.png();
  png_infop info = reader.info();
  reader.run([&] {
    // Text and colour profiles are skipped unread, so they take no memory and may have any size.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_chunk_malloc_max(png, 0);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_read_update_info(png, info);
  });

  const int width = static_cast<int>(png_get_image_width(png, info));
  const int height = static_cast<int>(png_get_image_height(png, info));
  const bool has_alpha = png_get_channels(png, info) == 4;
  std::span<const Pass> passes = kWholePicture;
  if (png_get_interlace_type(png, info) == PNG_INTERLACE_ADAM7) passes = kAdam7;
  std::vector<uint8_t> row(png_get_rowbytes(png, info));
  int64_t pixels_left = int64_t{width} * height;
  for (const Pass& pass : passes) {
    const int count = pass.columns(width);
    for (int y = pass.top; y < height && count > 0; y += pass.y_step) {
      pixels_left -= count;
      if (pixels_left == 0) reader.expect_last_row(width);
      reader.run([&] { png_read_row(png, row.data(), nullptr); });
      if (has_alpha) canvas.flatten(row.data(), count);
      canvas.put_row(pass.left, y, row.data(), count, pass.x_step);
    }
  }
}

void check_ending(std::string_view file, uint8_t* /*scratch*/) {
  ByteReader chunks(kFormat, file.substr(8));
  for (std::string_view type; type != "IEND";) {
    const uint64_t bytes = chunks.big_endian(4);
    type = chunks.take(4);
    if (type[0] == '\0') fail_truncated(kFormat);
    chunks.take(bytes + kChecksumBytes);
  }
}

}  // namespace

constinit const Codec kPngCodec = {probe, decode, check_ending};

}  // namespace plimsoll::image
