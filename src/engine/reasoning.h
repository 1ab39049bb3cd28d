#pragma once

#include "engine/request.h"
#include "text/reply/formats.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// Sets `request.reasoning` from the end of its prompt, and says whether the reply begins in
// reasoning. A thinking budget that has nothing to bound is dropped.
bool mark_reasoning(Request& request, ReasoningFormat format, bool is_chat,
                    const Tokenizer& tokenizer);

}  // namespace plimsoll
