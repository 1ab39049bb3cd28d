#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/json.h"
#include "image/probe/malloc_meter.h"

namespace plimsoll {

// It ends at a page that cannot be touched, so a step past its end is a crash.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(size_t bytes) : mapped_bytes_(round_up(bytes, page_bytes_) + page_bytes_) {
    pages_ = static_cast<uint8_t*>(
        ::mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    PLIMSOLL_CHECK(pages_ != MAP_FAILED);
    uint8_t* const end = pages_ + mapped_bytes_ - page_bytes_;
    PLIMSOLL_CHECK(::mprotect(end, page_bytes_, PROT_NONE) == 0);
    bytes_ = {end - bytes, bytes};
    std::memset(bytes_.data(), 0xa5, bytes);
  }
  explicit GuardedBuffer(std::string_view content) : GuardedBuffer(content.size()) {
    std::memcpy(bytes_.data(), content.data(), content.size());
  }
  ~GuardedBuffer() { ::munmap(pages_, mapped_bytes_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  std::span<uint8_t> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<char*>(bytes_.data()), bytes_.size()}; }

 private:
  size_t page_bytes_ = ::sysconf(_SC_PAGESIZE);
  size_t mapped_bytes_;
  uint8_t* pages_;
  std::span<uint8_t> bytes_;
};

// Reports what `action` took from the heap, also if it throws.
void measure(Json& peak_bytes, const auto& action) {
  const MallocMeter meter;
  try {
    action();
  } catch (const Error&) {
    peak_bytes = meter.peak_bytes();
    throw;
  }
  peak_bytes = meter.peak_bytes();
}

}  // namespace plimsoll
