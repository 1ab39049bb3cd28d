#pragma once

#include "cli/flags/flag_group.h"

namespace plimsoll {

// The flags of `tritonserver` that set nothing here. Each gives a notice or is refused, unless its
// value asks for what happens anyway.
void add_tritons_other_flags(FlagGroup flags);

}  // namespace plimsoll
