#pragma once

#include <string>
#include <string_view>

namespace plimsoll {

// `object`, which is JSON text, with `value` put at `keys`, such as "rope_scaling.factor". A value
// that is not JSON is a string. After a final '+', its items between commas are added to a list.
std::string with_dotted_key(std::string_view object, std::string_view keys, std::string_view value);

}  // namespace plimsoll
