#pragma once

// For chat templates that have no place for tools. These write them into the text of the messages,
// in the Hermes format. `messages` is as take_messages() leaves it.

#include "base/json_fwd.h"
#include "server/reading.h"

namespace plimsoll {

// Adds to the system message, or puts one first.
void describe_tools(const Json& tools, Json& messages, Reading& reading);

// These return whether there were any.
bool write_calls_as_content(Json& messages, Reading& reading);
bool write_results_as_user_messages(Json& messages, Reading& reading);

}  // namespace plimsoll
