#pragma once

// The dialects of quantization_config. Each takes that section, and leaves `method` empty.

#include "checkpoint/quantisation.h"

namespace plimsoll {

Quantisation read_awq(const Config& settings);
Quantisation read_gptq(const Config& settings);
Quantisation read_fp8(const Config& settings);
Quantisation read_compressed_tensors(const Config& settings);

// Throws "<file>: <key> <what>, which ...", with the formats that can be read.
[[noreturn]] void refuse_quantisation(const Config& settings, std::string_view key,
                                      std::string_view what);

std::string lowercase_field(const Config& settings, std::string_view key, std::string fallback);

}  // namespace plimsoll
