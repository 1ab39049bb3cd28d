// fuzz_replay TARGET FILE... prints a line for each file: "accepted", or the refusal's first line.

#include <fmt/core.h>

#include <span>

#include "base/files.h"
#include "fuzz/targets/targets.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): one is a finding
  using namespace plimsoll;
  const fuzz::Target target = fuzz::target_named(argc > 1 ? argv[1] : "");
  for (const char* const path : std::span(argv + 2, argv + argc)) {
    const std::string outcome = fuzz::run(target, read_file(path)).value_or("accepted");
    fmt::print("{}\n", outcome.substr(0, outcome.find('\n')));
  }
}
