#pragma once

#include <fmt/core.h>

namespace plimsoll {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Writes one line to standard error, unless PLIMSOLL_LOG names a higher level (default: info).
void write_log(LogLevel level, fmt::string_view format, fmt::format_args args);

template <typename... Args>
void log_debug(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kDebug, format, fmt::make_format_args(args...));
}

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kInfo, format, fmt::make_format_args(args...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kWarning, format, fmt::make_format_args(args...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kError, format, fmt::make_format_args(args...));
}

}  // namespace plimsoll
