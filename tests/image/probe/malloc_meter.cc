#include "image/probe/malloc_meter.h"

#include <malloc.h>

#include <atomic>
#include <cerrno>

#ifdef PLIMSOLL_SANITIZED
#include <sanitizer/allocator_interface.h>
#endif

namespace {

std::atomic<int64_t> total_bytes = 0;
std::atomic<int64_t> highest_bytes = 0;

int64_t block_bytes(void* block) {
  return block == nullptr ? 0 : static_cast<int64_t>(malloc_usable_size(block) + sizeof(size_t));
}

void* counted(void* block) {
  const int64_t bytes = total_bytes += block_bytes(block);
  if (bytes > highest_bytes) highest_bytes = bytes;
  return block;
}

}  // namespace

#ifdef PLIMSOLL_SANITIZED
// A sanitizer has its own malloc, and tells of each block.
[[maybe_unused]] const int kHookCount = __sanitizer_install_malloc_and_free_hooks(
    [](const volatile void* block, size_t) { counted(const_cast<void*>(block)); },
    [](const volatile void* block) { total_bytes -= block_bytes(const_cast<void*>(block)); });
#else
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* block);

void* malloc(size_t bytes) noexcept {
  return counted(__libc_malloc(bytes));
}

void* calloc(size_t count, size_t bytes) noexcept {
  return counted(__libc_calloc(count, bytes));
}

void* realloc(void* block, size_t bytes) noexcept {
  total_bytes -= block_bytes(block);
  return counted(__libc_realloc(block, bytes));
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return counted(__libc_memalign(alignment, bytes));
}

int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  *block = counted(__libc_memalign(alignment, bytes));
  return *block == nullptr ? ENOMEM : 0;
}

void free(void* block) noexcept {
  total_bytes -= block_bytes(block);
  __libc_free(block);
}
}
#pragma GCC visibility pop
#endif

namespace plimsoll {

MallocMeter::MallocMeter() : start_bytes_(total_bytes) {
  highest_bytes = start_bytes_;
}

int64_t MallocMeter::peak_bytes() const {
  return highest_bytes - start_bytes_;
}

}  // namespace plimsoll
