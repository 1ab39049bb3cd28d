// These stand in front of the C library's and the driver's functions of the same names.

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <new>

#include "faults/injector/injector.h"

#define STANDS_IN extern "C" [[gnu::visibility("default")]]
#define IS_REFUSED(kind) \
  plimsoll::faults::should_refuse(plimsoll::faults::Kind::kind, __builtin_return_address(0))

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* __libc_calloc(size_t count, size_t bytes);
extern "C" void* __libc_realloc(void* block, size_t bytes);

namespace {

using plimsoll::faults::is_armed;
using plimsoll::faults::Kind;

constexpr useconds_t kHoldMicroseconds = 100'000;

template <typename Result>
Result out_of_memory(Result result) {
  errno = ENOMEM;
  return result;
}

// No argument of the driver's is wider than a register.
int call_driver(const char* name, size_t a, size_t b, size_t c, size_t d, size_t e) {
  void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  using Function = int (*)(size_t, size_t, size_t, size_t, size_t);
  return reinterpret_cast<Function>(::dlsym(driver, name))(a, b, c, d, e);
}

}  // namespace

// Without this, every `new` would come to malloc() from one place.
// NOLINTNEXTLINE(misc-new-delete-overloads)
void* operator new(size_t bytes) {
  void* const block = IS_REFUSED(kHeap) ? out_of_memory(nullptr) : __libc_malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

STANDS_IN void* malloc(size_t bytes) noexcept {
  return IS_REFUSED(kHeap) ? out_of_memory(nullptr) : __libc_malloc(bytes);
}

STANDS_IN void* calloc(size_t count, size_t bytes) noexcept {
  return IS_REFUSED(kHeap) ? out_of_memory(nullptr) : __libc_calloc(count, bytes);
}

STANDS_IN void* realloc(void* block, size_t bytes) noexcept {
  return IS_REFUSED(kHeap) ? out_of_memory(nullptr) : __libc_realloc(block, bytes);
}

STANDS_IN long mmap(void* address, size_t bytes, int access, int flags, int file, off_t offset) {
  if (IS_REFUSED(kMapping)) return out_of_memory(-1);
  return ::syscall(SYS_mmap, address, bytes, access, flags, file, offset);
}

STANDS_IN int mprotect(void* address, size_t bytes, int access) {
  while (is_armed(access != 0 ? Kind::kHeldMapping : Kind::kHeldUnmapping)) {
    ::usleep(kHoldMicroseconds);
  }
  if (access != 0 && is_armed(Kind::kSlowRefusal)) {
    ::usleep(kHoldMicroseconds);
    return out_of_memory(-1);
  }
  if (access != 0 && is_armed(Kind::kSlowMapping)) ::usleep(kHoldMicroseconds);
  if (access != 0 && IS_REFUSED(kMapping)) return out_of_memory(-1);
  return static_cast<int>(::syscall(SYS_mprotect, address, bytes, access));
}

STANDS_IN ssize_t pread(int file, void* buffer, size_t bytes, off_t offset) {
  if (is_armed(Kind::kSlowRead)) ::usleep(kHoldMicroseconds);
  return ::syscall(SYS_pread64, file, buffer, bytes, offset);
}

// It maps a stack.
STANDS_IN int pthread_create(void* thread, const void* options, void* body, void* argument) {
  if (IS_REFUSED(kThread)) return EAGAIN;
  using Function = int (*)(void*, const void*, void*, void*);
  return reinterpret_cast<Function>(::dlsym(RTLD_NEXT, "pthread_create"))(thread, options, body,
                                                                          argument);
}

constexpr int kCudaOutOfMemory = 2;

#define DRIVER_CALL(name)                                                                  \
  STANDS_IN int name(size_t a, size_t b, size_t c, size_t d, size_t e) {                   \
    return IS_REFUSED(kGpuMapping) ? kCudaOutOfMemory : call_driver(#name, a, b, c, d, e); \
  }

DRIVER_CALL(cuMemAddressReserve)
DRIVER_CALL(cuMemCreate)
DRIVER_CALL(cuMemMap)
DRIVER_CALL(cuMemSetAccess)
DRIVER_CALL(cuMemHostRegister_v2)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
