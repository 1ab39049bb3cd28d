#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "checkpoint/quantisation.h"

namespace plimsoll::gguf {

// A sentence or two for the plan, on what is rounded or not served.
inline constexpr std::string_view kNoticeKey = "gguf_notice";

// The config.json that a package's header amounts to. It has the type of every quantised matrix,
// so the plan is exact.
Config read_config(const std::filesystem::path& model_path);

// The value of --quantization that holds Q4_K in 8 bits, where it is rounded far less.
inline constexpr std::string_view kWideQuantization = "int8";
// Any other checkpoint's config stays as it is.
Config with_wide_codes(const Config& config);

// From that config's quantization_config.
Quantisation read_quantisation(const Config& settings);

}  // namespace plimsoll::gguf
