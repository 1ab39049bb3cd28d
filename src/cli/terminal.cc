#include "cli/terminal.h"

#include <fmt/core.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/environment.h"

namespace plimsoll {
namespace {

int size_or(int window_size, const char* variable, int otherwise) {
  if (window_size > 0) return window_size;
  const std::string text = environment_variable(variable).value_or("");
  int size = 0;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size > 0 ? size : otherwise;
}

bool locale_is_utf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    if (const std::optional<std::string> locale = environment_variable(name)) {
      return ::strcasestr(locale->c_str(), "utf-8") != nullptr ||
             ::strcasestr(locale->c_str(), "utf8") != nullptr;
    }
  }
  return false;
}

// Removes one character or one change of colour from the front, and returns it.
std::string_view take_unit(std::string_view& text) {
  size_t length = 1;
  if (text[0] == '\x1b') length = std::min(text.find('m'), text.size() - 1) + 1;
  while (length < text.size() && (text[length] & 0xc0) == 0x80) ++length;
  const std::string_view unit = text.substr(0, length);
  text.remove_prefix(length);
  return unit;
}

}  // namespace

Terminal Terminal::of_standard_output() {
  winsize window{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  Terminal terminal;
  terminal.columns = size_or(window.ws_col, "COLUMNS", terminal.columns);
  terminal.rows = size_or(window.ws_row, "LINES", terminal.rows);
  terminal.can_redraw = ::isatty(STDOUT_FILENO) == 1 && environment_variable("TERM") != "dumb";
  terminal.has_colour = terminal.can_redraw && !environment_variable("NO_COLOR");
  terminal.has_unicode = locale_is_utf8();
  return terminal;
}

int columns_of(std::string_view text) {
  int columns = 0;
  while (!text.empty()) columns += take_unit(text)[0] == '\x1b' ? 0 : 1;
  return columns;
}

std::string cut_to_columns(std::string_view line, int columns) {
  std::string kept;
  while (!line.empty()) {
    const std::string_view unit = take_unit(line);
    if (unit[0] == '\x1b' || columns-- > 0) kept += unit;
  }
  return kept;
}

std::string as_screen(std::string_view text, const Terminal& terminal) {
  std::string screen = "\x1b[H";
  // The cursor rests in the last row, and a line that reached the last column could wrap.
  const auto add = [&](std::string_view line) {
    screen += cut_to_columns(line, terminal.columns - 1) + "\x1b[K\n";
  };
  auto line_count = std::ranges::count(text, '\n');
  for (int rows = terminal.rows - 1; line_count > 0; --rows, --line_count) {
    if (rows <= 1 && line_count > 1) {
      add(fmt::format("({} more lines need a taller window)", line_count));
      break;
    }
    const size_t end = text.find('\n');
    add(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  return screen + "\x1b[J";
}

}  // namespace plimsoll
