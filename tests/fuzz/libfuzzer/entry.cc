// One libFuzzer program for all targets. PLIMSOLL_FUZZ_TARGET names the one to run.

#include <cstdint>
#include <cstdlib>

#include "fuzz/targets/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace plimsoll;
  static const char* const name = std::getenv("PLIMSOLL_FUZZ_TARGET");  // NOLINT(concurrency-*)
  static const fuzz::Target target = fuzz::target_named(name == nullptr ? "" : name);
  fuzz::run(target, {reinterpret_cast<const char*>(bytes), size});
  return 0;
}
