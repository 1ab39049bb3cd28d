#pragma once

#include <optional>

#include "base/error.h"
#include "cli/flags/flag_set.h"
#include "cli/flags/flag_values.h"

namespace plimsoll {

inline constexpr int kMostTokens = 1 << 26;
inline constexpr int kMostSequences = 1 << 20;
inline constexpr double kMostSeconds = 1e8;

using Text = const std::string&;

// Adds flags to a command, under one heading of its help. Their targets must outlive the FlagSet.
class FlagGroup {
 public:
  FlagGroup(FlagSet& flags, std::string heading, FlagUse use = FlagUse::kModel)
      : flags_(flags), heading_(std::move(heading)), use_(use) {}

  void words(Text name, ValueShape shape, Text kind, Text help,
             std::function<void(const Words&)> read, bool adds_up = false) {
    flags_.add({name, shape, kind, help, heading_, std::move(read), use_, adds_up});
  }

  void value(Text name, Text kind, Text help, std::function<void(Text)> read) {
    words(name, kind == "JSON" ? ValueShape::kJson : ValueShape::kOne, kind, help,
          [read = std::move(read)](const Words& values) { read(values[0]); });
  }

  // A flag with one value, which is read each time that it is given.
  void each(Text name, Text kind, Text help, std::function<void(Text)> read) {
    const auto read_all = [read = std::move(read)](const Words& values) {
      for (Text text : values) read(text);
    };
    words(name, ValueShape::kOne, kind, help, read_all, true);
  }

  // As Triton spells a switch: with a value.
  void boolean(Text name, Text help, bool& target) {
    value(name, "BOOL", fmt::format("{} (default: {})", help, target),
          [&target](Text text) { target = parse_switch(text); });
  }

  // --name gives `target` the value `setting`, and --no-name the other.
  void toggle(Text name, Text help, bool& target, bool setting = true) {
    words(name, ValueShape::kSwitch, "", help,
          [&target, setting](const Words& values) { target = parse_switch(values[0]) == setting; });
  }

  template <typename Target>
  void text(Text name, Text kind, Text help, Target& target) {
    value(name, kind, help, [&target](Text text) { target = parse_name(text); });
  }

  void names(Text name, Text kind, Text help, Words& target) {
    words(name, ValueShape::kList, kind, help, [&target](const Words& values) {
      target.clear();
      for (Text value : values) target.push_back(parse_name(value));
    });
  }

  template <typename Target>
  void count(Text name, Text help, Target& target, int lowest, int highest) {
    value(name, "N", help,
          [=, &target](Text text) { target = parse_count(text, lowest, highest); });
  }

  void tokens(Text name, Text help, std::optional<int>& target) {
    value(name, "TOKENS", help,
          [&target](Text text) { target = parse_token_count(text, 1, kMostTokens); });
  }

  template <typename Target>
  void size(Text name, Text help, Target& target, int64_t lowest_bytes, int64_t highest_bytes) {
    value(name, "SIZE", help,
          [=, &target](Text text) { target = parse_size(text, lowest_bytes, highest_bytes); });
  }

  void seconds(Text name, Text help, double& target, double lowest) {
    value(name, "SECONDS", fmt::format("{} (default: {})", help, target),
          [=, &target](Text text) { target = parse_number(text, lowest, kMostSeconds); });
  }

 private:
  FlagSet& flags_;
  std::string heading_;
  FlagUse use_;
};

}  // namespace plimsoll
