// The linker sends the program's calls of the ledger here. A ledger never refuses what it has
// promised, so a charge fails as it would in use: a rival takes all that is free just before it.

#include <optional>
#include <vector>

#include "engine/runtime.h"
#include "faults/injector/injector.h"

namespace plimsoll::faults {

// Declares real_NAME and wrapped_NAME for a member function. CMake reads the symbols from here.
#define WRAPPED(symbol, Result, name, ...)               \
  Result real_##name(__VA_ARGS__) asm("__real_" symbol); \
  Result wrapped_##name(__VA_ARGS__) asm("__wrap_" symbol)

WRAPPED("_ZN8plimsoll7RuntimeC1ERKNS_14RuntimeOptionsENS0_4RoleE", void, construct, Runtime*,
        const RuntimeOptions&, Runtime::Role);
WRAPPED("_ZN8plimsoll11Reservation10try_resizeEl", bool, try_resize, Reservation*, int64_t);
WRAPPED("_ZN8plimsoll5Claim13try_set_floorEl", bool, try_set_floor, Claim*, int64_t);
WRAPPED("_ZNK8plimsoll5Claim11try_reserveENS_7AccountEl", std::optional<Reservation>, try_reserve,
        const Claim*, Account, int64_t);
WRAPPED("_ZNK8plimsoll5Claim7reserveENS_7AccountEl", Reservation, reserve, const Claim*, Account,
        int64_t);

namespace {

// The Runtime's, which these keep beyond its end. Planning has others, that only count.
struct Ledgers {
  ~Ledgers() {
    for (const Ledger& ledger : all) report_left_bytes(ledger.report().promised_bytes);
  }

  std::vector<Ledger> all;
} ledgers;

class Rival {
 public:
  Rival() {
    for (const Ledger& ledger : ledgers.all) {
      const Claim claim = ledger.open_claim();
      const int64_t bytes = std::max<int64_t>(claim.available_bytes(), 0);
      held_.push_back(real_try_reserve(&claim, Account::kRequests, bytes));
    }
  }

 private:
  std::vector<std::optional<Reservation>> held_;
};

template <typename Ask>
auto ask_beside_rival(const void* caller, const Ask& ask) {
  if (is_armed(Kind::kCharge)) {
    const Rival rival;
    auto answer = ask();
    if (answer || should_refuse(Kind::kCharge, caller)) return answer;
  }
  return ask();
}

}  // namespace

void wrapped_construct(Runtime* runtime, const RuntimeOptions& options, Runtime::Role role) {
  ledgers.all.reserve(2);
  real_construct(runtime, options, role);
  ledgers.all.push_back(runtime->host_ledger());
  ledgers.all.push_back(runtime->device_ledger());
}

bool wrapped_try_resize(Reservation* charge, int64_t bytes) {
  return ask_beside_rival(__builtin_return_address(0),
                          [&] { return real_try_resize(charge, bytes); });
}

bool wrapped_try_set_floor(Claim* claim, int64_t bytes) {
  return ask_beside_rival(__builtin_return_address(0),
                          [&] { return real_try_set_floor(claim, bytes); });
}

std::optional<Reservation> wrapped_try_reserve(const Claim* claim, Account account, int64_t bytes) {
  return ask_beside_rival(__builtin_return_address(0),
                          [&] { return real_try_reserve(claim, account, bytes); });
}

Reservation wrapped_reserve(const Claim* claim, Account account, int64_t bytes) {
  std::optional<Reservation> charge = ask_beside_rival(
      __builtin_return_address(0), [&] { return real_try_reserve(claim, account, bytes); });
  if (charge) return std::move(*charge);
  const Rival rival;
  return real_reserve(claim, account, bytes);  // for its own error
}

}  // namespace plimsoll::faults
