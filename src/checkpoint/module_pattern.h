#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/config.h"

struct pcre2_real_code_8;

namespace plimsoll {

// A regular expression from a config, which matches the start of a module's name as Python's
// re.match() does.
class ModulePattern {
 public:
  // Rejects the field `key` of `config` if `source` is no regular expression.
  ModulePattern(std::string source, const Config& config, std::string_view key);

  bool matches(std::string_view module) const;

 private:
  std::string source_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace plimsoll
