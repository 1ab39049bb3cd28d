#pragma once

#include <map>
#include <string>

#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"

namespace plimsoll {

// The tensors of one safetensors file, checked to tile its data exactly.
std::map<std::string, StoredTensor, std::less<>> read_safetensors_header(const File& file,
                                                                         int file_index);

}  // namespace plimsoll
