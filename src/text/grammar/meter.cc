#include "text/grammar/meter.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <sstream>
#include <utility>

#include "base/byte_size.h"
#include "base/refusals.h"
#include "memory/host_memory.h"
#include "text/grammar/xgrammar_hooks.h"

namespace plimsoll {
namespace {

constexpr int kCheckpointsPerCheck = 1024;
constexpr int kChecksPerClockReading = 32;
constexpr int64_t kMostStackBytes = 8 * kMiB;
constexpr size_t kLongestDetail = 400;  // XGrammar quotes whole schemas

thread_local Meter* current_meter = nullptr;

// Makes `meter` the thread's for a while.
class MeterScope {
 public:
  explicit MeterScope(Meter* meter) : outer_(std::exchange(current_meter, meter)) {}
  MeterScope(const MeterScope&) = delete;
  MeterScope& operator=(const MeterScope&) = delete;
  ~MeterScope() { current_meter = outer_; }

 private:
  Meter* outer_;
};

double thread_cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// The heap cannot reuse every hole that freeing leaves.
int64_t with_holes(int64_t bytes) {
  return bytes + bytes / 4;
}

// XGrammar also frees blocks that libstdc++ or its caller allocated, so a metered block ends in a
// seal made of its address.
struct Block {
  explicit Block(void* address)
      : bytes(::malloc_usable_size(address)),
        last_word(static_cast<char*>(address) + bytes - sizeof(seal)),
        seal(~reinterpret_cast<uintptr_t>(address)) {}

  int64_t heap_bytes() const { return static_cast<int64_t>(bytes + sizeof(size_t)); }

  size_t bytes;
  char* last_word;
  uintptr_t seal;
};

std::string text_of(std::ostream& message) {
  return static_cast<std::ostringstream&>(message).str();
}

}  // namespace

void Meter::run(std::string_view what, const WorkLimits& limits,
                const std::atomic<bool>& is_cancelled, const std::function<void()>& work) {
  work_ = {what, limits, &is_cancelled, static_cast<const char*>(__builtin_frame_address(0))};
  std::optional<Error> failure;
  try {
    const MeterScope scope(this);
    check();
    work();
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    failure = Error(is_refusal(error) ? ErrorKind::kUnavailable : ErrorKind::kInvalidInput,
                    fmt::format("{} failed: {:.{}}", what, cause_of(error), kLongestDetail));
  }
  if (work_.stop) throw Error(*work_.stop);
  if (failure) throw Error(*failure);
}

void Meter::check() {
  if (work_.stop) throw Error(*work_.stop);
  if (*work_.is_cancelled) stop({ErrorKind::kUnavailable, "the request was cancelled"});
  const auto* const frame = static_cast<const char*>(__builtin_frame_address(0));
  work_.stack_bytes = std::max<int64_t>(work_.stack_bytes, work_.stack_base - frame);
  if (work_.stack_bytes > kMostStackBytes) {
    stop({ErrorKind::kInvalidInput, fmt::format("{} failed: it nests too deeply", work_.what)});
  }
  if (++work_.checks % kChecksPerClockReading != 0) return;
  const double now = thread_cpu_seconds();
  if (!work_.start_seconds) work_.start_seconds = now;
  if (now - *work_.start_seconds > work_.limits.cpu_seconds) {
    stop({ErrorKind::kInvalidInput,
          fmt::format("{} takes longer than its limit of {} s; make it smaller or less ambiguous",
                      work_.what, work_.limits.cpu_seconds)});
  }
}

void Meter::take(int64_t bytes) {
  const int64_t needed_bytes = with_holes(live_bytes_ + bytes) + work_.stack_bytes;
  if (needed_bytes > charge_.bytes()) {
    if (needed_bytes > work_.limits.memory_bytes) {
      stop({ErrorKind::kInvalidInput,
            fmt::format("{} takes more memory than its limit of {}; make it smaller or less "
                        "ambiguous",
                        work_.what, format_byte_size(work_.limits.memory_bytes))});
    }
    // A little ahead, so that few blocks need the ledger.
    const int64_t ahead_bytes = 8 * kKiB + needed_bytes / 32;
    try {
      // To find the room, the funds may destroy other grammars, whose blocks are not this one's.
      const MeterScope unmetered(nullptr);
      funds_.grow(charge_, std::min(needed_bytes + ahead_bytes, work_.limits.memory_bytes));
    } catch (const Error& error) {
      stop(error);
    }
  }
  live_bytes_ += bytes;
}

void Meter::settle() {
  trim_heap();
  PLIMSOLL_CHECK(
      charge_.try_resize(std::clamp<int64_t>(with_holes(live_bytes_), 0, charge_.bytes())));
}

void Meter::stop(const Error& error) {
  work_.stop = error;
  throw Error(error);
}

namespace xgrammar_hooks {

void check_limits() {
  checkpoints_until_check = kCheckpointsPerCheck;
  if (current_meter != nullptr) current_meter->check();
}

void Failure::operator&(std::ostream& message) const {
  const std::string text = text_of(message);
  throw std::runtime_error(text.empty() ? "it is malformed" : text);
}

// XGrammar warns of what it is about to ignore, which would let replies break their format.
void Warning::operator&(std::ostream& message) const {
  const std::string text = text_of(message);
  // An escaped punctuation mark stands for itself in every dialect.
  constexpr std::string_view kEscape = "Escape sequence '\\";
  const size_t escape = text.find(kEscape);
  if (escape != std::string::npos &&
      std::isalnum(static_cast<unsigned char>(text[escape + kEscape.size()])) == 0) {
    return;
  }
  throw std::runtime_error("a part of it cannot be enforced (XGrammar says: " + text + ")");
}

}  // namespace xgrammar_hooks
}  // namespace plimsoll

void* plimsoll_grammar_allocate(size_t bytes) {
  using plimsoll::Block;
  plimsoll::Meter* const meter = plimsoll::current_meter;
  constexpr size_t kLargestBytes = size_t{1} << 48;
  constexpr size_t kMostOverheadBytes = 32;
  const auto most_bytes = static_cast<int64_t>(std::min(bytes, kLargestBytes) + kMostOverheadBytes);
  if (meter != nullptr) {
    plimsoll::xgrammar_hooks::checkpoint();
    meter->take(most_bytes);
  }
  void* const address = std::malloc(std::min(bytes, kLargestBytes) + sizeof(Block::seal));
  if (address == nullptr) throw std::bad_alloc();
  if (meter != nullptr) {
    const Block block(address);
    std::memcpy(block.last_word, &block.seal, sizeof(block.seal));
    meter->give_back(most_bytes - block.heap_bytes());
  }
  return address;
}

void plimsoll_grammar_free(void* address) noexcept {
  if (address == nullptr) return;
  const plimsoll::Block block(address);
  if (std::memcmp(block.last_word, &block.seal, sizeof(block.seal)) == 0) {
    ::explicit_bzero(block.last_word, sizeof(block.seal));
    if (plimsoll::current_meter != nullptr) plimsoll::current_meter->give_back(block.heap_bytes());
  }
  std::free(address);
}

void* plimsoll_grammar_allocate_array(size_t bytes) {
  return plimsoll_grammar_allocate(bytes);
}

void plimsoll_grammar_free_array(void* address) noexcept {
  plimsoll_grammar_free(address);
}
