#include "server/heap_meter.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

thread_local int64_t held_bytes = 0;
thread_local int64_t highest_bytes = 0;

int64_t block_bytes(void* block) {
  return block == nullptr ? 0 : static_cast<int64_t>(malloc_usable_size(block) + sizeof(size_t));
}

}  // namespace

void* operator new(size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  held_bytes += block_bytes(block);
  highest_bytes = std::max(highest_bytes, held_bytes);
  return block;
}

void operator delete(void* block) noexcept {
  held_bytes -= block_bytes(block);
  std::free(block);
}

void operator delete(void* block, size_t) noexcept {
  operator delete(block);
}

int64_t plimsoll::peak_heap_bytes(const std::function<void()>& action) {
  const int64_t before = highest_bytes = held_bytes;
  action();
  return highest_bytes - before;
}
