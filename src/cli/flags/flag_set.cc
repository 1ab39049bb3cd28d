#include "cli/flags/flag_set.h"

#include <algorithm>

#include "base/error.h"
#include "base/home_folder.h"
#include "base/spelling.h"
#include "cli/flags/dotted_keys.h"
#include "cli/flags/flag_values.h"

namespace plimsoll {
namespace {

bool takes_path(const Flag& flag) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"FILE", "FOLDER", "PATH", "MODEL"},
      [&](std::string_view kind) { return flag.kind.find(kind) != std::string::npos; });
}

constexpr std::string_view kNegation = "no-";

std::string list_flags(const Words& names) {
  constexpr size_t kMostListed = 6;
  std::string text;
  for (size_t index = 0; index < std::min(names.size(), kMostListed); ++index) {
    text += fmt::format("{}--{}", index == 0 ? "" : ", ", names[index]);
  }
  return names.size() > kMostListed ? text + " and more" : text;
}

Words starting_with(std::string_view start, Words names) {
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(start); });
  return names;
}

// vLLM reads the word None as no value.
bool is_unset(const Setting& setting) {
  const Flag& flag = *setting.flag;
  return flag.shape != ValueShape::kList && flag.kind != "TEXT" && setting.values == Words{"None"};
}

}  // namespace

void FlagSet::add(Flag flag) {
  PLIMSOLL_CHECK(find(flag.name) == nullptr);
  flags_.push_back(std::move(flag));
}

const Flag* FlagSet::find(std::string_view name) const {
  const auto flag = std::ranges::find(flags_, name, &Flag::name);
  return flag == flags_.end() ? nullptr : &*flag;
}

Words FlagSet::spellings_of(std::optional<FlagUse> use) const {
  Words spellings;
  for (const Flag& flag : flags_) {
    if (use && flag.use != *use) continue;
    spellings.push_back(flag.name);
    if (flag.shape == ValueShape::kSwitch) spellings.push_back(std::string(kNegation) + flag.name);
  }
  return spellings;
}

FlagMatch FlagSet::match(std::string_view typed) const {
  const size_t dot = typed.find('.');
  std::string name(typed.substr(0, dot));
  std::ranges::replace(name, '_', '-');

  const Words spellings = spellings_of(std::nullopt);
  const bool is_whole = std::ranges::count(spellings, name) > 0;
  const Words of_models = starting_with(name, spellings_of(FlagUse::kModel));
  // What is unambiguous to vLLM stays so beside Triton's flags.
  if (of_models.size() == 1 && !(is_whole && expects_repository_)) {
    name = of_models[0];
  } else if (!is_whole) {
    const Words longer = starting_with(name, spellings);
    if (longer.empty()) fail_unknown(name, spellings);
    if (longer.size() > 1) fail_input("--{} could mean {}", name, list_flags(longer));
    name = longer[0];
  }

  FlagMatch match{.flag = find(name)};
  if (match.flag == nullptr) match = {find(name.substr(kNegation.size())), true};
  if (dot != std::string_view::npos) {
    if (match.flag->shape != ValueShape::kJson) {
      fail_input("--{} does not take JSON, so it has no dotted keys", name);
    }
    match.keys = typed.substr(dot + 1);
    if (match.keys.empty()) fail_input("--{}. lacks a key after the dot", name);
  }
  return match;
}

void FlagSet::fail_unknown(const std::string& name, const Words& spellings) const {
  const std::vector<std::string_view> names(spellings.begin(), spellings.end());
  const std::optional<std::string_view> meant = near_miss(name, names);
  fail_input("--{} is not a flag of `plimsoll {}`{}\n  see `plimsoll {} --help`", name, command_,
             meant ? fmt::format("; did you mean --{}?", *meant) : "", command_);
}

std::string FlagSet::help() const {
  std::string text;
  std::string_view heading;
  for (const Flag& flag : flags_) {
    if (flag.heading.empty()) continue;
    if (flag.heading != heading) text += fmt::format("\n{}:\n", flag.heading);
    heading = flag.heading;
    text += help_row(fmt::format("--{} {}", flag.name, flag.kind), flag.help);
  }
  return text;
}

void Settings::add(const FlagMatch& match, Words values, std::string origin) {
  auto found = std::ranges::find(settings_, match.flag, &Setting::flag);
  Setting& setting = found != settings_.end() ? *found : settings_.emplace_back(match.flag);
  if (takes_path(*match.flag)) std::ranges::transform(values, values.begin(), with_home_expanded);
  try {
    if (match.flag->shape == ValueShape::kSwitch) {
      const bool is_on = values.empty() || parse_switch(values[0]);
      values = {is_on != match.is_negated ? "true" : "false"};
    } else if (!match.keys.empty()) {
      values = {with_dotted_key(setting.values.empty() ? "{}" : setting.values[0], match.keys,
                                values[0])};
    } else if (match.flag->shape == ValueShape::kList || match.flag->adds_up) {
      values.insert(values.begin(), setting.values.begin(), setting.values.end());
    }
  } catch (const Error& error) {
    fail_input("{}: {}", origin, error.what());
  }
  setting.values = std::move(values);
  setting.origin = std::move(origin);
}

void Settings::add_defaults(const Settings& lower) {
  std::vector<Setting> merged = lower.settings_;
  std::erase_if(merged, [&](const Setting& setting) {
    return std::ranges::count(settings_, setting.flag, &Setting::flag) > 0;
  });
  // In front, for the flags that write to one place.
  settings_.insert(settings_.begin(), merged.begin(), merged.end());
}

Words Settings::take(std::string_view name) {
  const auto found = std::ranges::find_if(
      settings_, [&](const Setting& setting) { return setting.flag->name == name; });
  if (found == settings_.end()) return {};
  Words values = std::move(found->values);
  settings_.erase(found);
  return values;
}

std::vector<const Flag*> Settings::flags() const {
  std::vector<const Flag*> given;
  for (const Setting& setting : settings_) {
    if (!is_unset(setting)) given.push_back(setting.flag);
  }
  return given;
}

void Settings::apply() const {
  std::string problems;
  for (const Setting& setting : settings_) {
    try {
      if (!is_unset(setting)) setting.flag->read(setting.values);
    } catch (const Error& error) {
      if (!problems.empty()) problems += "\n  ";
      const std::string_view message = error.what();
      if (!message.starts_with(setting.origin)) problems += setting.origin + ": ";
      problems += message;
    }
  }
  if (!problems.empty()) fail_input("{}", problems);
}

std::string help_row(std::string_view label, std::string_view help) {
  constexpr size_t kLabelWidth = 34;
  if (label.size() < kLabelWidth) return fmt::format("  {:<{}}{}\n", label, kLabelWidth, help);
  return fmt::format("  {}\n  {:<{}}{}\n", label, "", kLabelWidth, help);
}

}  // namespace plimsoll
