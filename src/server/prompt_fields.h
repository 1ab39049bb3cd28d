#pragma once

#include <vector>

#include "server/api_request.h"
#include "server/fields.h"

namespace plimsoll {

// `prompt`: text, token ids, or an array of either. Its strings are moved out of the tree.
std::vector<Prompt> read_prompts(Fields& fields, int vocabulary_size);

}  // namespace plimsoll
