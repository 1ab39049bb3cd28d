#include "server/prompt_fields.h"

#include <utility>

#include "base/json.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

Prompt to_prompt(Json& value, std::string_view field, int vocabulary_size) {
  if (value.is_string()) return take_string(value, field);
  if (!value.is_array()) refuse_type(value, field, "a string or an array of token ids");
  if (value.empty()) refuse_field(field, "must not be empty");
  return to_token_ids(value, field, vocabulary_size);
}

}  // namespace

std::vector<Prompt> read_prompts(Fields& fields, int vocabulary_size) {
  Json& value = fields.require("prompt");
  std::vector<Prompt> prompts;
  if (!value.is_array() || value.empty() || value.front().is_number()) {
    prompts.push_back(to_prompt(value, "prompt", vocabulary_size));
    return prompts;
  }
  if (std::cmp_greater(value.size(), kMaxChoices)) {
    refuse_field("prompt", fmt::format("holds {} prompts, but a request may have at most {}; "
                                       "split it",
                                       value.size(), kMaxChoices));
  }
  prompts.reserve(value.size());
  for (Json& item : value) {
    prompts.push_back(to_prompt(item, fmt::format("prompt[{}]", prompts.size()), vocabulary_size));
  }
  return prompts;
}

}  // namespace plimsoll
