#pragma once

#include "server/chat_style.h"
#include "server/fields.h"
#include "server/reading.h"

namespace plimsoll {

// Takes `messages` out of the tree, in the form that templates expect: each has a role that
// `style` knows and a string as content, or with images a list of parts. No member is null, and a
// call's arguments are an object.
Json take_messages(Fields& fields, const ChatStyle& style, Reading& reading);

}  // namespace plimsoll
