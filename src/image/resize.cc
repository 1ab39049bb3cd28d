#include "image/resize.h"

#include <algorithm>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"
#include "image/resize_axis.h"
#include "image/work_parts.h"

namespace plimsoll {
namespace image {
namespace {

// Each pass rounds to 8 bits, so their order shows in the result. This is Pillow's choice.
bool changes_height_first(ImageSize from, ImageSize to) {
  const int64_t fewer_rows = from.height - to.height;
  return fewer_rows > 0 && fewer_rows > 2 * (int64_t{from.width} - to.width);
}

class Resizer {
 public:
  Resizer(PixelView from, ImageSize to, Filter filter, WorkParts& work)
      : from_(from),
        to_(to),
        across_(from.size.width, to.width, filter),
        down_(from.size.height, to.height, filter),
        is_height_first_(changes_height_first(from.size, to)) {
    scratch_ = work.take<double>(std::max(across_.most_taps(), down_.most_taps()));
    if (across_.changes_size()) {
      across_windows_ = work.take<Window>(to.width);
      across_weights_ = work.take<WeightGroup>(int64_t{to.width} * across_.most_groups());
    }
    if (down_.changes_size()) {
      down_weights_ = work.take<WeightGroup>(down_.most_groups());
      tap_rows_ = work.take<const uint8_t*>(down_.most_taps());
    }
    if (across_.changes_size() && down_.changes_size()) {
      ring_rows_ = is_height_first_ ? 2 : down_.most_taps() + 1;
      ring_row_bytes_ = int64_t{is_height_first_ ? from.size.width : to.width} * kRgbPixelBytes;
      ring_ = work.take<uint8_t>(ring_rows_ * ring_row_bytes_);
    }
  }

  void run(uint8_t* rgb) {
    const auto source = [this](int y) { return from_.data + y * from_.row_bytes; };
    const auto result = [this, rgb](int y) { return rgb + y * to_row_bytes(); };
    const auto ring = [this](int y) { return ring_ + y % ring_rows_ * ring_row_bytes_; };

    if (!across_.changes_size()) {
      for (int y = 0; y < to_.height; ++y) {
        if (down_.changes_size()) {
          mix(down_window(y), source, to_row_bytes(), result(y));
        } else {
          std::memcpy(result(y), source(y), to_row_bytes());
        }
      }
      return;
    }
    for (int64_t x = 0; x < to_.width; ++x) {
      across_windows_[x] = across_.window(static_cast<int>(x), scratch_,
                                          across_weights_ + x * across_.most_groups());
    }
    if (!down_.changes_size()) {
      for (int y = 0; y < to_.height; y += 2) resize_pair(y, to_.height, source, result);
    } else if (is_height_first_) {
      for (int y = 0; y < to_.height; ++y) {
        mix(down_window(y), source, ring_row_bytes_, ring(y));
        if (y % 2 == 1 || y + 1 == to_.height) resize_pair(y - y % 2, to_.height, ring, result);
      }
    } else {
      for (int y = 0, ready_rows = 0; y < to_.height; ++y) {
        const Window window = down_window(y);
        for (; ready_rows < window.first + window.taps; ready_rows += 2) {
          resize_pair(ready_rows, from_.size.height, source, ring);
        }
        mix(window, ring, to_row_bytes(), result(y));
      }
    }
  }

 private:
  int64_t to_row_bytes() const { return int64_t{to_.width} * kRgbPixelBytes; }
  Window down_window(int y) { return down_.window(y, scratch_, down_weights_); }

  // Rows y and y + 1, if there is one.
  void resize_pair(int y, int height, const auto& from_row, const auto& to_row) const {
    const int next = std::min(y + 1, height - 1);
    kernels_.resize_rows({{from_row(y), from_row(next)}, {to_row(y), to_row(next)}},
                         from_.size.width, across_windows_, to_.width);
  }

  void mix(const Window& window, const auto& from_row, int64_t row_bytes, uint8_t* to) {
    for (int tap = 0; tap < window.taps; ++tap) tap_rows_[tap] = from_row(window.first + tap);
    kernels_.mix_rows(tap_rows_, window, row_bytes, to);
  }

  const ResizeKernels& kernels_ = best_resize_kernels();
  PixelView from_;
  ImageSize to_;
  ResizeAxis across_;
  ResizeAxis down_;
  bool is_height_first_;
  double* scratch_ = nullptr;
  Window* across_windows_ = nullptr;
  WeightGroup* across_weights_ = nullptr;
  WeightGroup* down_weights_ = nullptr;
  const uint8_t** tap_rows_ = nullptr;
  uint8_t* ring_ = nullptr;  // the latest rows of the first pass
  int ring_rows_ = 0;
  int64_t ring_row_bytes_ = 0;
};

}  // namespace

const ResizeKernels& best_resize_kernels() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") &&
      environment_variable("PLIMSOLL_CPU_KERNELS") != "portable") {
    return kAvx2ResizeKernels;
  }
#endif
  return kPortableResizeKernels;
}

}  // namespace image

int64_t resize_work_bytes(ImageSize from, ImageSize to, Filter filter) {
  PLIMSOLL_CHECK(std::min({from.width, from.height, to.width, to.height}) > 0);
  image::WorkParts parts(nullptr);
  const image::Resizer counted({.size = from}, to, filter, parts);
  return parts.used_bytes() + image::kWorkAlignmentBytes;
}

void resize_image(PixelView from, ImageSize to, Filter filter, std::span<uint8_t> rgb,
                  std::span<std::byte> work) {
  PLIMSOLL_CHECK(std::ssize(work) >= resize_work_bytes(from.size, to, filter));
  PLIMSOLL_CHECK(std::ssize(rgb) >= rgb_bytes(to));
  image::WorkParts parts(work.data());
  image::Resizer(from, to, filter, parts).run(rgb.data());
}

}  // namespace plimsoll
