#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace plimsoll::image {

// Collects a file's bytes within the size limit, and charges for memory before it takes any.
class FileBuffer {
 public:
  FileBuffer(int64_t max_bytes, const std::function<void(int64_t bytes)>& charge)
      : max_bytes_(max_bytes), charge_(charge) {}

  // Throws if that is over the limit.
  void expect_exactly(int64_t bytes);
  void expect_at_most(int64_t bytes);
  void append(std::string_view bytes);

  std::string take() { return std::move(bytes_); }

 private:
  int64_t max_bytes_;
  const std::function<void(int64_t bytes)>& charge_;
  std::string bytes_;
  int64_t capacity_bytes_ = 0;
};

}  // namespace plimsoll::image
