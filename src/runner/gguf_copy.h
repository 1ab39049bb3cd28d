#pragma once

#include "runner/source_copy.h"

namespace plimsoll {

// A quantised tensor of a GGUF file, into the coded format that its config gave the matrix.
std::unique_ptr<SourceCopy> copy_gguf_codes(const Safetensors& checkpoint,
                                            const StoredTensor& stored, const SourcePart& part,
                                            const Destination& destination);

}  // namespace plimsoll
