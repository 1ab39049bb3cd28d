#pragma once

#include <optional>

#include "engine/request.h"
#include "server/fields.h"
#include "server/reading.h"

namespace plimsoll {

// `response_format`, `structured_outputs`, and the older `guided_*` names. At most one may
// constrain the reply.
std::optional<OutputFormat> read_format(Fields& fields, Reading& reading);

}  // namespace plimsoll
