#include <exception>
#include <filesystem>
#include <utility>

#include "base/log.h"
#include "base/refusals.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "engine/ranks/rank.h"
#include "memory/host_memory.h"

// Libraries allocate before main() begins.
[[gnu::constructor(101)]] static void before_static_objects() {
  plimsoll::end_cleanly_on_refusals();
}

int main(int argc, char** argv) {
  using namespace plimsoll;
  configure_heap();
  try {
    std::vector<std::string> arguments(argv + 1, argv + argc);
    ranks::serve_if_rank(arguments);
    // A link of that name takes Triton's place in a script or an image.
    if (std::filesystem::path(argv[0]).filename() == "tritonserver") {
      arguments.insert(arguments.begin(), "serve");
    }
    std::optional<Command> command = parse_command_line(arguments);
    if (!command) return 0;
    return std::visit([](auto& options) { return execute(std::move(options)); }, *command);
  } catch (const std::exception& error) {
    log_error("{}", cause_of(error));
  }
  return 1;
}
