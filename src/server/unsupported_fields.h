#pragma once

#include "server/fields.h"

namespace plimsoll {

// Refuses a request that asks for a missing feature, and accepts the fields that cannot change a
// reply.
void screen_fields(Fields& fields);

// Refuses `name`, unless it is absent or among `harmless_values`, a JSON array.
void refuse_unless_harmless(Fields& fields, std::string_view name, std::string_view harmless_values,
                            std::string_view advice);

}  // namespace plimsoll
