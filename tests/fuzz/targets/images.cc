#include <vector>

#include "base/byte_size.h"
#include "base/error.h"
#include "device/scan_walk.h"
#include "fuzz/targets/targets.h"
#include "image/data_url.h"
#include "image/decode.h"

namespace plimsoll::fuzz {
namespace {

// The server too refuses a picture for which it lacks the memory, before it decodes.
constexpr int64_t kMostDecodingBytes = 4 * kMiB;

void stage_for_gpu(std::string_view file) {
  const std::optional<BaselineJpeg> jpeg = read_baseline_jpeg(file);
  if (!jpeg || staged_scan_bytes(*jpeg) > kMostDecodingBytes) return;
  std::vector<std::byte> staged(staged_scan_bytes(*jpeg));
  stage_scan(*jpeg, staged.data());
}

}  // namespace

void data_url(std::string_view input) {
  constexpr int64_t kMostFileBytes = 6 * kKiB;
  int64_t charged_bytes = 0;
  const std::function<void(int64_t)> charge = [&](int64_t bytes) { charged_bytes = bytes; };
  image::FileBuffer buffer(kMostFileBytes, charge);
  image::read_data_url(input, buffer);
  const int64_t file_bytes = std::ssize(buffer.take());
  PLIMSOLL_CHECK(file_bytes <= charged_bytes && file_bytes <= kMostFileBytes);
  PLIMSOLL_CHECK(4 * file_bytes <= 3 * std::ssize(input));
}

void image_file(std::string_view input) {
  stage_for_gpu(input);
  const ImageHeader header = probe_image(input);
  PLIMSOLL_CHECK(header.size.width > 0 && header.size.height > 0 && header.work_bytes >= 0);
  if (rgb_bytes(header.size) + header.work_bytes > kMostDecodingBytes) fail_input("too large");
  std::vector<uint8_t> rgb(rgb_bytes(header.size));
  if (header.format != ImageFormat::kJpeg && input.size() % 2 == 0) {
    decode_stored_image(input, rgb);
  } else {
    decode_image(input, {1, 2, 3}, rgb);
  }
}

}  // namespace plimsoll::fuzz
