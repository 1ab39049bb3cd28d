#pragma once

// The fields that hold a request's input. Their strings are moved out of the tree.

#include <string_view>
#include <vector>

#include "server/api_request.h"
#include "server/fields.h"

namespace plimsoll {

// `prompt`: text, token ids, or an array of either.
std::vector<Prompt> read_prompts(Fields& fields, int vocabulary_size);

// `messages`, and the fields that steer the template.
Chat read_chat(Fields& fields);

}  // namespace plimsoll
