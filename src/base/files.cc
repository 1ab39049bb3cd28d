#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace plimsoll {

std::optional<std::string> try_read_file(const std::filesystem::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::string text;
  // The size is only a hint: files under /proc report none.
  if (struct stat status{}; ::fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    text.reserve(status.st_size);
  }
  std::array<char, 16384> buffer;
  ssize_t count = 0;
  while ((count = ::read(file, buffer.data(), buffer.size())) != 0) {
    if (count > 0) {
      text.append(buffer.data(), count);
    } else if (errno != EINTR) {
      break;
    }
  }
  const int reason = errno;
  ::close(file);
  errno = reason;
  if (count < 0) return std::nullopt;
  return text;
}

std::string read_file(const std::filesystem::path& path) {
  std::optional<std::string> text = try_read_file(path);
  if (!text) {
    const int reason = errno;
    fail(reason == ENOENT ? ErrorKind::kNotFound : ErrorKind::kInvalidInput, "cannot read {}: {}",
         path.string(), std::strerror(reason));
  }
  return std::move(*text);
}

}  // namespace plimsoll
