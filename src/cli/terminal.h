#pragma once

#include <string>
#include <string_view>

namespace plimsoll {

// What standard output can show.
struct Terminal {
  int columns = 80;
  int rows = 24;
  bool can_redraw = false;  // it is a terminal, and obeys escape sequences
  bool has_colour = false;
  bool has_unicode = false;

  // From the window, or else COLUMNS and LINES; and from TERM, NO_COLOR and the locale's variables.
  static Terminal of_standard_output();
};

// One for each UTF-8 character, and none for a change of colour.
int columns_of(std::string_view text);
// The beginning of a line, with all of its changes of colour.
std::string cut_to_columns(std::string_view line, int columns);

// What draws `text` over the terminal's whole window, cut to its size.
std::string as_screen(std::string_view text, const Terminal& terminal);

}  // namespace plimsoll
