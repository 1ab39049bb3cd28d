#include "cli/flags/arguments.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"

namespace plimsoll {
namespace {

constexpr auto kShortNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"-O", "compilation-config"},
    {"-ac", "attention-config"},
    {"-asc", "api-server-count"},
    {"-cc", "compilation-config"},
    {"-dcp", "decode-context-parallel-size"},
    {"-dp", "data-parallel-size"},
    {"-dpa", "data-parallel-address"},
    {"-dpb", "data-parallel-backend"},
    {"-dpl", "data-parallel-size-local"},
    {"-dpn", "data-parallel-rank"},
    {"-dpp", "data-parallel-rpc-port"},
    {"-dpr", "data-parallel-start-rank"},
    {"-ep", "enable-expert-parallel"},
    {"-n", "nnodes"},
    {"-pcp", "prefill-context-parallel-size"},
    {"-pp", "pipeline-parallel-size"},
    {"-q", "quantization"},
    {"-r", "node-rank"},
    {"-sc", "speculative-config"},
    {"-tp", "tensor-parallel-size"},
});

// Not "-1", nor a sentence that begins with a dash.
bool is_flag(std::string_view word) {
  if (word.size() < 2 || word[0] != '-') return false;
  if (word.substr(0, word.find('=')).find(' ') != std::string_view::npos) return false;
  return word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0;
}

// "-tp=2" becomes "tensor-parallel-size=2".
std::string long_form(const std::string& word, const FlagSet& flags) {
  if (word.starts_with("--")) return word.substr(2);
  const std::string name = word.substr(0, word.find_first_of(".="));
  for (const auto& [short_name, long_name] : kShortNames) {
    if (name == short_name) return std::string(long_name) + word.substr(name.size());
  }
  if (name.starts_with("-O")) return "optimization-level=" + word.substr(2);
  fail_input("{} is not a flag of `plimsoll {}`{}\n  see `plimsoll {} --help`", name,
             flags.command(), flags.find(name.substr(1)) ? "; did you mean -" + name + "?" : "",
             flags.command());
}

size_t most_values(ValueShape shape) {
  if (shape == ValueShape::kSwitch) return 0;
  return shape == ValueShape::kList ? SIZE_MAX : 1;
}

}  // namespace

bool asks_for_help(std::span<const std::string> words) {
  return std::any_of(words.begin(), std::ranges::find(words, "--"), [](const std::string& word) {
    return word == "-h" || word == "--help" || word.starts_with("--help=");
  });
}

Arguments read_arguments(std::span<const std::string> words, const FlagSet& flags) {
  Arguments arguments;
  for (auto word = words.begin(); word != words.end();) {
    if (*word == "--") {
      arguments.positionals.insert(arguments.positionals.end(), word + 1, words.end());
      break;
    }
    if (!is_flag(*word)) {
      arguments.positionals.push_back(*word++);
      continue;
    }
    const std::string typed = long_form(*word++, flags);
    const size_t equals = typed.find('=');
    const FlagMatch match = flags.match(typed.substr(0, equals));
    const Flag& flag = *match.flag;
    Words values;
    if (equals != std::string::npos) {
      values.push_back(typed.substr(equals + 1));
    } else {
      while (values.size() < most_values(flag.shape) && word != words.end() && !is_flag(*word)) {
        values.push_back(*word++);
      }
    }
    if (values.empty() && flag.shape != ValueShape::kSwitch &&
        flag.shape != ValueShape::kOptional) {
      fail_input("--{0} needs a value; write --{0}=VALUE for one that begins with a dash",
                 flag.name);
    }
    arguments.settings.add(match, std::move(values), "--" + flag.name);
  }
  return arguments;
}

}  // namespace plimsoll
