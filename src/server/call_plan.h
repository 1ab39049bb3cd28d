#pragma once

#include "server/api_request.h"

namespace plimsoll {

// Decides how a chat's calls are forced and found. `format` is what the request asks of the
// content, and becomes what is asked of the whole reply.
void plan_calls(const Chat& chat, Reading& reading, std::optional<OutputFormat>& format,
                ReplyOptions& reply);

}  // namespace plimsoll
