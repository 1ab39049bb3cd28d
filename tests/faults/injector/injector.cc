#include "faults/injector/injector.h"

#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void* __libc_stack_end;

namespace plimsoll::faults {
namespace {

constexpr size_t kTableSlots = 1 << 17;

// The file that PLIMSOLL_FAULTS names. It outlasts the process.
struct Control {
  std::atomic<Kind> armed;
  std::atomic<int32_t> round;
  std::atomic<int32_t> ended_ledgers;
  std::atomic<int64_t> left_bytes;
  std::array<std::atomic<uint64_t>, kTableSlots> refused;
};

struct Visits {
  uint64_t site;
  int32_t round;
  uint32_t count;
};

Control* control = nullptr;
std::mutex visits_mutex;
std::array<Visits, kTableSlots> visits;

// Before the program's own static objects.
[[gnu::constructor(101)]] void open_control() {
  const char* const path = std::getenv("PLIMSOLL_FAULTS");
  const int file = path != nullptr ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0 || ::ftruncate(file, sizeof(Control)) != 0) std::abort();
  void* const pages = ::mmap(nullptr, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (pages == MAP_FAILED) std::abort();
  ::close(file);
  std::array<void*, 1> frames{};
  ::backtrace(frames.data(), 1);  // its first call allocates
  control = static_cast<Control*>(pages);
}

uint64_t mixed(uint64_t bits) {
  bits *= 0x9e3779b97f4a7c15U;
  return (bits ^ (bits >> 29)) | 1;
}

// Unwinding at each allocation would be slow. The depth of the stack tells most callers apart, and
// neither it nor an address within a page changes from one process to the next.
uint64_t site_of(const void* caller) {
  const auto top = ::gettid() == ::getpid() ? reinterpret_cast<uintptr_t>(__libc_stack_end)
                                            : static_cast<uintptr_t>(::pthread_self());
  const uintptr_t depth_bytes = top - reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  return mixed(depth_bytes << 12 | (reinterpret_cast<uintptr_t>(caller) & 0xfffU));
}

// How often this round has been there before.
uint32_t count_visit(uint64_t site) {
  const std::lock_guard lock(visits_mutex);
  size_t slot = (site >> 1) % kTableSlots;
  while (visits[slot].site != 0 && visits[slot].site != site) slot = (slot + 1) % kTableSlots;
  if (visits[slot].round != control->round) visits[slot] = {site, control->round, 0};
  return visits[slot].count++;
}

std::atomic<uint64_t>& slot_of(uint64_t key) {
  size_t slot = (key >> 1) % kTableSlots;
  while (control->refused[slot] != 0 && control->refused[slot] != key) {
    slot = (slot + 1) % kTableSlots;
  }
  return control->refused[slot];
}

void print_callers() {
  std::array<void*, 24> frames{};
  std::fputs("injected at:\n", stderr);
  ::backtrace_symbols_fd(frames.data(), ::backtrace(frames.data(), frames.size()), STDERR_FILENO);
}

}  // namespace

bool is_armed(Kind kind) {
  return control != nullptr && control->armed == kind;
}

bool should_refuse(Kind kind, const void* caller) {
  if (!is_armed(kind)) return false;
  const uint64_t site = site_of(caller);
  // The heap is asked millions of times, so there each place counts once.
  const uint64_t key = kind == Kind::kHeap ? site : mixed(site + 2 * uint64_t{count_visit(site)});
  std::atomic<uint64_t>& slot = slot_of(key);
  if (slot == key || !control->armed.compare_exchange_strong(kind, Kind::kNone)) return false;
  slot = key;
  print_callers();
  return true;
}

void report_left_bytes(int64_t bytes) {
  control->left_bytes += bytes;
  ++control->ended_ledgers;
}

}  // namespace plimsoll::faults
