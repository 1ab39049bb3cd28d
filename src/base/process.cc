#include "base/process.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "base/files.h"

namespace plimsoll {

namespace {

// Also for the abbreviations that a command line may use.
bool names_a_secret(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  return flag.starts_with("--api") ? !flag.starts_with("--api-s") : flag.starts_with("--hf-t");
}

std::string without_secrets(const std::string& arguments) {
  std::string masked;
  bool is_secret = false;
  std::istringstream words(arguments);
  for (std::string word; words >> word;) {
    if (word.starts_with("--")) {
      is_secret = names_a_secret(word);
      const size_t equals = word.find('=');
      if (is_secret && equals != std::string::npos) word = word.substr(0, equals) + "=***";
    } else if (is_secret) {
      word = "***";
    }
    masked += word + ' ';
  }
  return masked;
}

}  // namespace

std::string describe_command(int pid) {
  constexpr size_t kLongestCommand = 100;
  std::string command = try_read_file(fmt::format("/proc/{}/cmdline", pid)).value_or("");
  std::ranges::replace_if(command, [](unsigned char letter) { return letter < ' '; }, ' ');
  command = without_secrets(command);
  command.resize(std::min(command.find_last_not_of(' ') + 1, kLongestCommand));
  return command.empty() ? "(not visible from here)" : command;
}

}  // namespace plimsoll
