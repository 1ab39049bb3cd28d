#pragma once

#include <optional>
#include <string>

#include "server/http/message.h"

namespace plimsoll {

// Takes `model=NAME` out of the request's query, and returns the name.
std::optional<std::string> take_queried_model(http::Request& request);

// The field `model` of a JSON object, found without parsing the rest, since how that is parsed
// depends on the model. Nothing if it has no such text, or is no such object.
std::optional<std::string> find_model_field(std::string_view body);

}  // namespace plimsoll
