#include "checkpoint/module_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>
#include <utility>

#include "base/error.h"

namespace plimsoll {
namespace {

// Names are short, so a pattern that needs more steps would only hold up the start.
constexpr std::string_view kLimits = "(*LIMIT_MATCH=100000)(*LIMIT_HEAP=256)";

}  // namespace

ModulePattern::ModulePattern(std::string source, const Config& config, std::string_view key)
    : source_(std::move(source)) {
  const std::string limited = std::string(kLimits) + source_;
  int failure = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(limited.data()), limited.size(),
                            PCRE2_ANCHORED, &failure, &offset, nullptr),
              pcre2_code_free);
  if (code_) return;
  std::array<PCRE2_UCHAR, 256> reason{};
  pcre2_get_error_message(failure, reason.data(), reason.size());
  config.reject(key, fmt::format("holds '{}', which is no regular expression: {}", source_,
                                 reinterpret_cast<const char*>(reason.data())));
}

bool ModulePattern::matches(std::string_view module) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(module.data()),
                                 module.size(), 0, 0, data.get(), nullptr);
  if (result < PCRE2_ERROR_NOMATCH) {
    fail_input("config.json: the pattern '{}' takes too long to match against {}", source_, module);
  }
  return result != PCRE2_ERROR_NOMATCH;
}

}  // namespace plimsoll
