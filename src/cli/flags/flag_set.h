#pragma once

// The flags of one command. They are spelled as Python's argparse takes them in vLLM, with short
// names of several letters, abbreviations and dotted keys.

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/vllm/options.h"

namespace plimsoll {

using Words = std::vector<std::string>;

enum class FlagUse { kModel, kRepository };

struct Flag {
  std::string name;  // without the two dashes
  ValueShape shape = ValueShape::kOne;
  std::string kind;  // of its value, for the help
  std::string help;
  std::string heading;  // empty: the help leaves it out
  std::function<void(const Words&)> read;
  FlagUse use = FlagUse::kModel;
  bool adds_up = false;  // it takes one value, but may be repeated
};

// A flag with what was given for it.
struct Setting {
  const Flag* flag = nullptr;
  Words values;
  std::string origin;  // for errors: "--port", or a file and its key
};

// What a typed name stands for.
struct FlagMatch {
  const Flag* flag = nullptr;
  bool is_negated = false;  // by "no-"
  std::string keys;         // what follows the first dot
};

class FlagSet {
 public:
  explicit FlagSet(std::string command) : command_(std::move(command)) {}

  const std::string& command() const { return command_; }

  void add(Flag flag);
  const std::deque<Flag>& all() const { return flags_; }
  // Null if there is none.
  const Flag* find(std::string_view name) const;
  // `typed` has no dashes in front. Throws an Error, with a suggestion, unless it means one flag.
  FlagMatch match(std::string_view typed) const;
  // Until then, a name of Triton's that also abbreviates a language model's flag stands for the
  // latter, as --id does for --idle-release.
  void expect_repository() { expects_repository_ = true; }

  std::string help() const;

 private:
  Words spellings_of(std::optional<FlagUse> use) const;
  [[noreturn]] void fail_unknown(const std::string& name, const Words& spellings) const;

  std::string command_;
  std::deque<Flag> flags_;
  bool expects_repository_ = false;
};

// What one source says, be it the command line or a file. A flag's last value wins, but lists and
// dotted keys add up.
class Settings {
 public:
  void add(const FlagMatch& match, Words values, std::string origin);
  // Takes from `lower` the flags that are not set here.
  void add_defaults(const Settings& lower);
  // Removes the flag, and returns its values.
  Words take(std::string_view name);
  std::vector<const Flag*> flags() const;

  // Reads them all before it throws, so that one Error names everything that has to change.
  void apply() const;

 private:
  std::vector<Setting> settings_;
};

// One line of a help text, or two if `label` is long.
std::string help_row(std::string_view label, std::string_view help);

}  // namespace plimsoll
