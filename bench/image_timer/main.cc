// Prints the least milliseconds to decode FILE, to resize it, and to copy its pixels, for
// bench/images.py.
//   image_timer FILE WIDTH HEIGHT REPEATS

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <string>
#include <vector>

#include "base/files.h"
#include "image/decode.h"
#include "image/resize.h"

namespace plimsoll {
namespace {

double least_milliseconds(int repeats, const auto& action) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double, std::milli> least(std::numeric_limits<double>::max());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const Clock::time_point start = Clock::now();
    action();
    least = std::min<decltype(least)>(least, Clock::now() - start);
  }
  return least.count();
}

void time_file(const std::string& file, ImageSize to, int repeats) {
  const ImageSize from = probe_image(file).size;
  std::vector<uint8_t> pixels(rgb_bytes(from));
  std::vector<uint8_t> copy(rgb_bytes(from));
  std::vector<uint8_t> resized(rgb_bytes(to));
  std::vector<std::byte> work(resize_work_bytes(from, to, Filter::kBicubic));
  const PixelView view{copy.data(), from, int64_t{from.width} * kRgbPixelBytes};

  const double decode_ms = least_milliseconds(repeats, [&] { decode_image(file, {}, pixels); });
  const double copy_ms = least_milliseconds(repeats, [&] { copy = pixels; });
  const double resize_ms =
      least_milliseconds(repeats, [&] { resize_image(view, to, Filter::kBicubic, resized, work); });
  fmt::print("{} {} {}\n", decode_ms, resize_ms, copy_ms);
}

}  // namespace
}  // namespace plimsoll

int main(int count, char** arguments) {
  if (count != 5) {
    fmt::print(stderr, "usage: image_timer FILE WIDTH HEIGHT REPEATS\n");
    return 2;
  }
  plimsoll::time_file(plimsoll::read_file(arguments[1]),
                      {std::stoi(arguments[2]), std::stoi(arguments[3])}, std::stoi(arguments[4]));
}
