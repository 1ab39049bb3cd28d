#include "tokenizer/probe/heap_meter.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

int64_t total_bytes = 0;
int64_t highest_bytes = 0;

int64_t block_bytes(void* block) {
  return block == nullptr ? 0 : static_cast<int64_t>(malloc_usable_size(block) + sizeof(size_t));
}

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  void* block = std::malloc(bytes);
  total_bytes += block_bytes(block);
  highest_bytes = std::max(highest_bytes, total_bytes);
  return block;
}

void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  total_bytes -= block_bytes(block);
  std::free(block);
}

void operator delete(void* block, size_t) noexcept {
  operator delete(block);
}

namespace plimsoll {

HeapMeter::HeapMeter() : start_bytes_(total_bytes) {
  highest_bytes = total_bytes;
}

int64_t HeapMeter::held_bytes() const {
  return total_bytes - start_bytes_;
}

int64_t HeapMeter::peak_bytes() const {
  return highest_bytes - start_bytes_;
}

}  // namespace plimsoll
