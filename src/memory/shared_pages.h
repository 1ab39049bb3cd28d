#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace plimsoll {

// Zeroed memory that one user's processes share. It has no name in any file system, so it ends with
// the last of them. Each charges for the pages that it touches.
class SharedPages {
 public:
  // Both throw kUnavailable if the system refuses.
  explicit SharedPages(int64_t bytes);
  SharedPages(const std::string& address, int64_t bytes);
  ~SharedPages();
  SharedPages(const SharedPages&) = delete;
  SharedPages& operator=(const SharedPages&) = delete;

  // Valid while this object lives.
  std::string address() const;
  std::byte* data() const { return data_; }

 private:
  SharedPages(int descriptor, int64_t bytes);

  int descriptor_;
  int64_t bytes_;
  std::byte* data_;
};

}  // namespace plimsoll
