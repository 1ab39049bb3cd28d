#include "text/jinja/budget.h"

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll::jinja {
namespace {

constexpr size_t kMallocOverheadBytes = 24;  // a header and rounding
constexpr size_t kBytesCopiedInAStep = 512;

}  // namespace

void Budget::charge(size_t bytes) {
  const int64_t room = max_memory_bytes_ - live_bytes_;
  if (room < 0 || bytes + kMallocOverheadBytes > static_cast<size_t>(room)) {
    fail(ErrorKind::kDoesNotFit,
         "rendering needs more than the {} of memory that it may use; shorten the chat",
         format_byte_size(max_memory_bytes_));
  }
  step(1 + bytes / kBytesCopiedInAStep);
  live_bytes_ += static_cast<int64_t>(bytes + kMallocOverheadBytes);
}

void* Budget::allocate(size_t bytes) {
  charge(bytes);
  return ::operator new(bytes);
}

void Budget::deallocate(void* block, size_t bytes) {
  ::operator delete(block);
  live_bytes_ -= static_cast<int64_t>(bytes + kMallocOverheadBytes);
}

void Budget::fail_steps() const {
  fail_input("rendering takes more than {} steps; shorten the chat or simplify the template",
             max_steps_);
}

}  // namespace plimsoll::jinja
