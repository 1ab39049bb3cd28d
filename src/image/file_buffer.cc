#include "image/file_buffer.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll::image {
namespace {

constexpr std::string_view kAdvice = "send a smaller one, or raise --max-image-file-size";

}  // namespace

void FileBuffer::expect_exactly(int64_t bytes) {
  if (bytes > max_bytes_) {
    fail_input("the file has {}, and the limit is {}; {}", format_byte_size(bytes),
               format_byte_size(max_bytes_), kAdvice);
  }
  expect_at_most(bytes);
}

void FileBuffer::expect_at_most(int64_t bytes) {
  bytes = std::min(bytes, max_bytes_);
  if (bytes <= capacity_bytes_) return;
  if (charge_) charge_(capacity_bytes_ + bytes);  // both are held during the copy
  std::string larger;  // reserve() on the old one could take more than it was asked for
  larger.reserve(bytes);
  larger.append(bytes_);
  bytes_.swap(larger);
  capacity_bytes_ = bytes;
}

void FileBuffer::append(std::string_view bytes) {
  const int64_t total_bytes = std::ssize(bytes_) + std::ssize(bytes);
  if (total_bytes > max_bytes_) {
    fail_input("the file has more than the limit of {}; {}", format_byte_size(max_bytes_), kAdvice);
  }
  if (total_bytes > capacity_bytes_) {
    expect_at_most(std::max({total_bytes, 2 * capacity_bytes_, 64 * kKiB}));
  }
  bytes_.append(bytes);
}

}  // namespace plimsoll::image
