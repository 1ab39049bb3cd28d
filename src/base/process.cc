#include "base/process.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/files.h"

namespace plimsoll {

std::string describe_command(int pid) {
  constexpr size_t kLongestCommand = 100;
  std::string command = try_read_file(fmt::format("/proc/{}/cmdline", pid)).value_or("");
  std::ranges::replace_if(command, [](unsigned char letter) { return letter < ' '; }, ' ');
  command.resize(std::min(command.find_last_not_of(' ') + 1, kLongestCommand));
  return command.empty() ? "(not visible from here)" : command;
}

}  // namespace plimsoll
