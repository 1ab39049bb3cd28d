#include "checkpoint/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace plimsoll {

// O_NONBLOCK does nothing to a regular file, but keeps the opening of a pipe from waiting forever.
File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor_ < 0) fail_to("open");
  if (struct stat status{}; ::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail_input("{} is not a regular file", path_.string());
  }
}

File File::open_to_read(const std::filesystem::path& path) {
  return {path, O_RDONLY};
}

File File::open_to_append(const std::filesystem::path& path) {
  return {path, O_RDWR | O_CREAT | O_APPEND};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail_to(std::string_view action) const {
  const int reason = errno;
  fail(reason == ENOENT ? ErrorKind::kNotFound : ErrorKind::kUnavailable, "cannot {} {}: {}",
       action, path_.string(), std::strerror(reason));
}

int64_t File::size_bytes() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to("measure");
  return status.st_size;
}

void File::read(int64_t offset_bytes, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset_bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read");
    if (count == 0) {
      fail_input("{} was cut to {} bytes while it was being read: restore it and start again",
                 path_.string(), size_bytes());
    }
    bytes = bytes.subspan(count);
    offset_bytes += count;
  }
}

void File::read_runs(int64_t offset_bytes, int64_t run_bytes, int64_t stride_bytes,
                     std::span<std::byte> bytes) const {
  const int64_t gap_bytes = stride_bytes - run_bytes;
  if (gap_bytes == 0) return read(offset_bytes, bytes);
  PLIMSOLL_CHECK(gap_bytes > 0 && std::ssize(bytes) % run_bytes == 0);
  // Skipping less than a page spares the disk nothing, and costs a call for each run.
  std::array<std::byte, 4096> gap;
  constexpr int64_t kRunsAtOnce = 256;
  std::array<iovec, 2 * kRunsAtOnce> parts;
  while (!bytes.empty()) {
    int64_t runs = 0;
    if (gap_bytes <= std::ssize(gap)) {
      const int64_t wanted = std::min(kRunsAtOnce, std::ssize(bytes) / run_bytes);
      for (int64_t run = 0; run < wanted; ++run) {
        parts[2 * run] = {&bytes[run * run_bytes], static_cast<size_t>(run_bytes)};
        parts[2 * run + 1] = {gap.data(), static_cast<size_t>(gap_bytes)};
      }
      const ssize_t count =
          ::preadv(descriptor_, parts.data(), static_cast<int>(2 * wanted - 1), offset_bytes);
      runs = (std::max<int64_t>(count, 0) + gap_bytes) / stride_bytes;
    }
    // This also retries a call that fell short, and says why if it cannot be done.
    if (runs == 0) {
      read(offset_bytes, bytes.first(run_bytes));
      runs = 1;
    }
    offset_bytes += runs * stride_bytes;
    bytes = bytes.subspan(runs * run_bytes);
  }
}

std::string File::read_text(int64_t offset_bytes, int64_t size_bytes) const {
  std::string text(size_bytes, '\0');
  read(offset_bytes, std::as_writable_bytes(std::span(text)));
  return text;
}

void File::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write");
    bytes.remove_prefix(count);
  }
}

void File::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail_to("empty");
}

void File::flush_to_disk() {
  if (::fdatasync(descriptor_) != 0 && errno != EINVAL) fail_to("write");
}

bool File::try_lock() {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK || errno == EINTR) return false;
  // Some cluster file systems have no locks. Going on without one beats refusing to work there.
  if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return true;
  fail_to("lock");
}

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

void reject_git_lfs_pointer(const File& file) {
  constexpr std::string_view kOpening = "version https://git-lfs";
  if (file.size_bytes() >= std::ssize(kOpening) &&
      file.read_text(0, std::ssize(kOpening)) == kOpening) {
    fail_input("{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder",
               file.path().string());
  }
}

bool stays_inside_folder(std::string_view name) {
  constexpr size_t kLongestName = 1024;
  const auto is_odd = [](unsigned char letter) { return letter < ' ' || letter == '\\'; };
  if (name.size() > kLongestName || std::ranges::any_of(name, is_odd)) return false;
  const std::string padded = fmt::format("/{}/", name);
  return std::ranges::none_of(std::initializer_list<std::string_view>{"//", "/./", "/../"},
                              [&](auto part) { return padded.find(part) != std::string::npos; });
}

}  // namespace plimsoll
