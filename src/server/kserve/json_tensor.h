#pragma once

// Tensors as JSON arrays, read and written with no tree: one would take a hundred times a UINT8
// tensor's size.

#include <map>
#include <span>
#include <string_view>

#include "base/tensor.h"

namespace plimsoll::kserve {

// The arrays at inputs[N].data of a request, by N. They are right as far as the text is valid JSON.
std::map<size_t, std::string_view> find_data_arrays(std::string_view request_json);

// Fills `out` exactly from a flat or nested array, or throws an error that names the input.
void read_json_tensor(std::string_view array, ElementType type, std::string_view input_name,
                      std::span<char> out);

int64_t json_tensor_bytes_bound(const TensorView& tensor);
// A flat array. Returns its end.
char* write_json_tensor(const TensorView& tensor, char* out);

}  // namespace plimsoll::kserve
