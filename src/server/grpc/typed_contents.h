#pragma once

#include <string>
#include <string_view>

#include "server/repository/repository.h"

namespace plimsoll::grpc {

// `contents` is an InferTensorContents as it came. These throw if its values are in another field
// than that of the input's datatype, or outside that type's range.

// The length of what decode_contents() returns.
int64_t decoded_contents_bytes(const InferInput& input, std::string_view contents);
// The elements, as raw contents would hold them.
std::string decode_contents(const InferInput& input, std::string_view contents, int64_t bytes);

}  // namespace plimsoll::grpc
