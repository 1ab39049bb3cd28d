#include <exception>
#include <filesystem>
#include <new>
#include <utility>

#include "base/log.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "engine/ranks/rank.h"
#include "memory/host_memory.h"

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
  } catch (const std::bad_alloc&) {
    log_error("the system refused memory: free some, or lift `ulimit -v`");
  } catch (const std::exception& error) {
    log_error("{}", error.what());
  }
  return 1;
}
