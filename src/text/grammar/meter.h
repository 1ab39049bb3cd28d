#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "memory/ledger.h"

namespace plimsoll {

// Where the memory for grammars comes from.
struct GrammarFunds {
  std::function<Reservation()> open;  // an empty charge
  // Grows a charge to that many bytes, or throws.
  std::function<void(Reservation&, int64_t)> grow;
};

struct WorkLimits {
  int64_t memory_bytes = 0;
  double cpu_seconds = 0;  // the thread's own, so that a busy machine fails nothing
};

// Pays for what XGrammar allocates for one object, each block before it is taken, and stops work
// that passes a limit. It must end after the object. One thread uses it at a time.
class Meter {
 public:
  // Threads that call run() need this much stack. Work is stopped far sooner, but some of
  // XGrammar's recursions pass no checkpoint, and only the size of the grammar bounds those.
  static constexpr int64_t kStackBytes = int64_t{256} << 20;

  explicit Meter(const GrammarFunds& funds) : funds_(funds), charge_(funds.open()) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  // Runs `work` with this as the thread's meter. Any failure comes out as an Error, in which
  // `what` is the subject: "compiling the regex". The object may then only be destroyed.
  void run(std::string_view what, const WorkLimits& limits, const std::atomic<bool>& is_cancelled,
           const std::function<void()>& work);

  // Inside run(), for work and memory that are not XGrammar's. Both may throw.
  void check();
  void take(int64_t bytes);
  void give_back(int64_t bytes) { live_bytes_ -= bytes; }

  // Returns what only the work needed, to the system and then to the ledger.
  void settle();
  int64_t charged_bytes() const { return charge_.bytes(); }

 private:
  struct Work {
    std::string_view what;
    WorkLimits limits;
    const std::atomic<bool>* is_cancelled = nullptr;
    const char* stack_base = nullptr;
    int64_t stack_bytes = 0;  // the most so far
    int checks = 0;
    std::optional<double> start_seconds;
    std::optional<Error> stop;  // kept, since XGrammar catches some exceptions
  };

  [[noreturn]] void stop(const Error& error);

  const GrammarFunds& funds_;
  Reservation charge_;
  int64_t live_bytes_ = 0;
  Work work_;
};

}  // namespace plimsoll
