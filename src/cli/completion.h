#pragma once

// Shell completion. A shell's script passes the words of the line to `plimsoll __complete`, so the
// answers come from the parser itself and no script goes out of date.

#include <span>
#include <string>
#include <string_view>

#include "cli/flags/flag_set.h"

namespace plimsoll {

inline constexpr std::string_view kCompleteCommand = "__complete";

// Throws an Error that names the shells for any other.
std::string_view completion_script(std::string_view shell);

// What could stand in place of the word under the cursor.
class Suggestions {
 public:
  enum class Paths { kNone, kFiles, kFolders };

  explicit Suggestions(std::string_view typed);

  // Ignored unless it begins with what is typed.
  void offer(std::string_view word, std::string_view meaning = {});
  // Leaves them to the shell.
  void offer_paths(Paths paths) { paths_ = paths; }
  // `earlier` are the words between the command's name and the one that is typed.
  void offer_for_command(const FlagSet& flags, std::span<const std::string> earlier);

  // "none", "files" or "folders"; then a line for each word, with its meaning after a tab.
  std::string text() const;

 private:
  void offer_flags(const FlagSet& flags);
  void offer_values(const Flag& flag);
  void offer_positional(std::string_view command, size_t index);
  void offer_models();
  void offer_servers();

  std::string typed_;
  std::string flag_prefix_;  // "--device=", where a value is typed in one word with its flag
  Paths paths_ = Paths::kNone;
  std::string lines_;
};

}  // namespace plimsoll
