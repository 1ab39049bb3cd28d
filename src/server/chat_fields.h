#pragma once

#include "server/api_request.h"
#include "server/fields.h"

namespace plimsoll {

// The most heap memory that a request's own template takes.
int64_t template_bytes_bound(int64_t source_bytes);

// `messages`, the tools, and the fields that steer the template.
Chat read_chat(Fields& fields, Reading& reading, ReplyOptions& reply);

}  // namespace plimsoll
