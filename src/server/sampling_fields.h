#pragma once

#include "engine/request.h"
#include "server/fields.h"

namespace plimsoll {

// The fields that choose tokens and end a reply. Those that are not given keep their values.
void read_sampling(Fields& fields, int vocabulary_size, SamplingParams& sampling);

}  // namespace plimsoll
