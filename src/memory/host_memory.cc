#include "memory/host_memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/cgroup.h"
#include "base/error.h"
#include "base/files.h"

namespace plimsoll {
namespace {

// The number after `label` at the start of a line. Nothing if there is none, as for "max".
std::optional<int64_t> read_number(const std::filesystem::path& file, std::string_view label = "") {
  const std::string text = "\n" + try_read_file(file).value_or("");
  const size_t line = text.find(fmt::format("\n{}", label));
  if (line == std::string::npos) return std::nullopt;
  const char* const digits = text.c_str() + line + 1 + label.size();
  char* end = nullptr;
  const int64_t number = std::strtoll(digits, &end, 10);
  return end == digits ? std::nullopt : std::optional(number);
}

std::optional<int64_t> group_free_bytes(const std::filesystem::path& group) {
  const bool is_version_2 = std::filesystem::exists(group / "memory.max");
  const auto limit = read_number(group / (is_version_2 ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return std::nullopt;
  const auto used =
      read_number(group / (is_version_2 ? "memory.current" : "memory.usage_in_bytes"));
  // Cached files count as used, but the kernel drops them before it kills anything.
  int64_t cached_bytes = 0;
  for (const std::string_view list : {"inactive_file ", "active_file "}) {
    const std::string label = fmt::format("{}{}", is_version_2 ? "" : "total_", list);
    cached_bytes += read_number(group / "memory.stat", label).value_or(0);
  }
  return *limit - std::max<int64_t>(used.value_or(0) - cached_bytes, 0);
}

}  // namespace

std::byte* HostMapper::reserve_addresses(int64_t bytes) {
  // Aligned, so that a huge page never reaches beyond what was charged.
  void* const range = ::mmap(nullptr, bytes + kMappingBytes, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) {
    fail(ErrorKind::kUnavailable, "cannot reserve {} of addresses: {}\n  check `ulimit -v`",
         format_byte_size(bytes), std::strerror(errno));
  }
  const auto address = reinterpret_cast<uintptr_t>(range);
  const auto lead_bytes = static_cast<int64_t>(round_up(address, kMappingBytes) - address);
  std::byte* const base = static_cast<std::byte*>(range) + lead_bytes;
  if (lead_bytes > 0) ::munmap(range, lead_bytes);
  ::munmap(base + bytes, kMappingBytes - lead_bytes);
  ::madvise(base, bytes, MADV_HUGEPAGE);
  return base;
}

void HostMapper::release_addresses(std::byte* base, int64_t bytes) {
  PLIMSOLL_CHECK(::munmap(base, bytes) == 0);
}

bool HostMapper::map(std::byte* address, int64_t bytes) {
  // The kernel promises pages that it does not have, and later kills whoever touches them.
  constexpr int64_t kMarginDivisor = 100;
  const HostProbe probe;
  const int64_t free_bytes = probe.free_bytes();
  if (bytes > free_bytes - (free_bytes + probe.process_bytes()) / kMarginDivisor) return false;
  return ::mprotect(address, bytes, PROT_READ | PROT_WRITE) == 0;
}

void HostMapper::unmap(std::byte* address, int64_t bytes) {
  PLIMSOLL_CHECK(::madvise(address, bytes, MADV_DONTNEED) == 0);
  ::mprotect(address, bytes, PROT_NONE);  // a late access then faults instead of taking memory
}

int64_t HostBuffer::bytes_for(int64_t bytes) {
  constexpr int64_t kLargestPageBytes = 64 * kKiB;
  return round_up(bytes + 1, kLargestPageBytes);
}

HostBuffer::HostBuffer(int64_t bytes)
    : bytes_(bytes),
      data_(::mmap(nullptr, bytes_for(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                   -1, 0)) {
  if (data_ == MAP_FAILED) {
    fail(ErrorKind::kUnavailable, "the system refused {} of memory", format_byte_size(bytes));
  }
}

HostBuffer::~HostBuffer() {
  ::munmap(data_, bytes_for(bytes_));
}

int64_t HostProbe::process_bytes() const {
  return read_number(root_ / "proc/self/status", "VmRSS:").value_or(0) * kKiB;
}

int64_t HostProbe::highest_process_bytes() const {
  return read_number(root_ / "proc/self/status", "VmHWM:").value_or(0) * kKiB;
}

int64_t HostProbe::free_bytes() const {
  const std::optional<int64_t> available_kib = read_number(root_ / "proc/meminfo", "MemAvailable:");
  if (!available_kib) {
    fail(ErrorKind::kUnavailable, "cannot tell how much memory is free: /proc is not mounted");
  }
  int64_t bytes = *available_kib * kKiB;
  for (const std::filesystem::path& group : cgroup_folders("memory", root_)) {
    bytes = std::min(bytes, group_free_bytes(group).value_or(bytes));
  }
  return std::max<int64_t>(bytes, 0);
}

std::vector<MemoryHolder> HostProbe::other_holders() const {
  std::vector<MemoryHolder> holders;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(root_ / "proc", failure), end;
       !failure && entry != end; entry.increment(failure)) {
    const auto pid = static_cast<int>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (pid <= 0 || pid == ::getpid()) continue;
    const std::filesystem::path status = entry->path() / "status";
    const int64_t kib =
        read_number(status, "RssAnon:").value_or(0) + read_number(status, "RssShmem:").value_or(0);
    if (kib > 0) holders.push_back({pid, kib * kKiB});
  }
  return holders;
}

void configure_heap() {
  // Each arena keeps its own free pages, and the default is eight a core.
  ::mallopt(M_ARENA_MAX, 2);
  // Setting these also stops glibc from raising them, after which large blocks would stay resident.
  ::mallopt(M_MMAP_THRESHOLD, 256 * kKiB);
  ::mallopt(M_TRIM_THRESHOLD, kMiB);
}

void trim_heap() {
  ::malloc_trim(0);
}

}  // namespace plimsoll
