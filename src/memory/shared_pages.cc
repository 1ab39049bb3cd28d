#include "memory/shared_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll {

SharedPages::SharedPages(int64_t bytes)
    : SharedPages(::memfd_create("plimsoll-ranks", MFD_CLOEXEC), bytes) {}

SharedPages::SharedPages(const std::string& address, int64_t bytes)
    : SharedPages(::open(address.c_str(), O_RDWR | O_CLOEXEC), bytes) {}

SharedPages::SharedPages(int descriptor, int64_t bytes) : descriptor_(descriptor), bytes_(bytes) {
  void* const data =
      descriptor < 0 || ::ftruncate(descriptor, bytes) != 0
          ? MAP_FAILED
          : ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) {
    const int cause = errno;
    if (descriptor >= 0) ::close(descriptor);
    fail(ErrorKind::kUnavailable, "{} of memory cannot be shared between processes: {}",
         format_byte_size(bytes), std::strerror(cause));
  }
  data_ = static_cast<std::byte*>(data);
}

SharedPages::~SharedPages() {
  ::munmap(data_, bytes_);
  ::close(descriptor_);
}

std::string SharedPages::address() const {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), descriptor_);
}

}  // namespace plimsoll
