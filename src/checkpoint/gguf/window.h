#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "base/error.h"
#include "checkpoint/file.h"

namespace plimsoll::gguf {

// Shows a file through a small buffer, which spares the many short reads a system call each.
class Window {
 public:
  static constexpr int64_t kBytes = 32768;

  explicit Window(const File& file) : file_(file), file_bytes_(file.size_bytes()) {}

  const File& file() const { return file_; }
  int64_t file_bytes() const { return file_bytes_; }

  // At most kBytes, which stay until the next call.
  const uint8_t* bytes_at(int64_t offset_bytes, int64_t size_bytes) {
    if (offset_bytes < start_bytes_ || offset_bytes + size_bytes > end_bytes_) {
      move_to(offset_bytes, size_bytes);
    }
    return buffer_.data() + (offset_bytes - start_bytes_);
  }

  [[noreturn]] void fail_truncated() const {
    fail_input(
        "{} is truncated: it ends after {} bytes, before what its header lists\n"
        "  download or copy it again",
        file_.path().string(), file_bytes_);
  }

 private:
  void move_to(int64_t offset_bytes, int64_t size_bytes) {
    PLIMSOLL_CHECK(size_bytes <= kBytes);
    if (size_bytes > file_bytes_ - offset_bytes) fail_truncated();
    const int64_t count = std::min(kBytes, file_bytes_ - offset_bytes);
    file_.read(offset_bytes, std::as_writable_bytes(std::span(buffer_).first(count)));
    start_bytes_ = offset_bytes;
    end_bytes_ = offset_bytes + count;
  }

  const File& file_;
  int64_t file_bytes_;
  int64_t start_bytes_ = 0;
  int64_t end_bytes_ = 0;
  std::array<uint8_t, kBytes> buffer_;
};

}  // namespace plimsoll::gguf
