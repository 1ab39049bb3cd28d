#include "base/log.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace plimsoll {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames = {"debug", "info", "warning", "error"};

LogLevel lowest_shown_level() {
  const char* setting = std::getenv("PLIMSOLL_LOG");
  for (size_t level = 0; setting != nullptr && level < kLevelNames.size(); ++level) {
    if (kLevelNames[level] == setting) return static_cast<LogLevel>(level);
  }
  return LogLevel::kInfo;
}

}  // namespace

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  static const LogLevel lowest = lowest_shown_level();
  if (level < lowest) return;
  std::string line;
  if (level != LogLevel::kInfo) line = fmt::format("{}: ", kLevelNames[static_cast<size_t>(level)]);
  line += fmt::vformat(format, args);
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);  // one call, so that threads do not interleave
}

}  // namespace plimsoll
