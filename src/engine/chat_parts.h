#pragma once

// Some vision models' templates read a message's content only as a list of parts, and would pass
// over a string in silence.

#include "base/json_fwd.h"
#include "text/chat/chat_template.h"

namespace plimsoll {

// Gives such a template each string as one part.
std::vector<TextSpan> render_in_its_form(const ChatTemplate& chat_template, const Json& messages,
                                         const ChatRenderOptions& options);

}  // namespace plimsoll
