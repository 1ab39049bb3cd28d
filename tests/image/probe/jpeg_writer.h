#pragma once

#include <string>

#include "base/json_fwd.h"

namespace plimsoll {

// The kinds of JPEG that Pillow reads but cannot write. `pixels` are RGB or CMYK.
std::string write_jpeg(std::string pixels, const Json& options);

}  // namespace plimsoll
