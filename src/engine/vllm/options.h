#pragma once

// vLLM's options that Plimsoll has no setting for. The command line and Python both judge by them.

#include <span>
#include <string_view>

namespace plimsoll {

enum class ValueShape {
  kSwitch,    // --name or --no-name, read as "true" or "false"
  kOne,       // one word
  kOptional,  // one word or none
  kList,      // one or more words
  kJson,      // one word, or dotted keys
};

enum class Verdict {
  kHonoured,  // it asks for what Plimsoll does anyway
  kHarmless,  // it has no effect, and no caller can tell
  kNoEffect,  // it has no effect, and replies are the same
  kRefused,   // ignoring it would change results, weaken a guard or hide that a feature is absent
};

struct VllmOption {
  std::string_view name;  // with dashes between its words, and none in front
  ValueShape shape = ValueShape::kOne;
  std::string_view honoured_values;   // joined by '|'
  std::string_view tolerated_values;  // likewise; they get kNoEffect
  Verdict otherwise = Verdict::kRefused;
  std::string_view reason;

  Verdict judge(std::string_view value) const;
};

std::span<const VllmOption> vllm_options();

// The option that a key of --structured-outputs-config stands for. Throws for an unknown key.
std::string_view option_of_structured_outputs_key(std::string_view key);

}  // namespace plimsoll
