#pragma once

#include <optional>
#include <string>

#include "engine/request.h"
#include "server/fields.h"
#include "server/reading.h"

namespace plimsoll {

struct NamedFormat {
  OutputFormat format;
  std::string field;  // the one that asked for it
};

// `response_format`, `structured_outputs`, and the older `guided_*` names. At most one may
// constrain the reply.
std::optional<NamedFormat> read_format(Fields& fields, Reading& reading);

}  // namespace plimsoll
