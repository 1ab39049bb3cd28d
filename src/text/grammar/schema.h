#pragma once

#include "base/json_fwd.h"
#include "text/grammar/format_source.h"

namespace plimsoll {

// XGrammar passes over much of JSON Schema without a word, such as whatever stands beside a `$ref`,
// an `enum` or an `anyOf`. This writes a schema out in the keywords that it does enforce, so that
// whatever meets the result meets `schema`. Where that cannot be done, it throws kInvalidInput
// naming the keyword and its place. It adds its patterns and its memory to `source`.
Json enforceable_schema(const Json& schema, FormatSource& source, Meter& meter);

}  // namespace plimsoll
