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

// From that config's quantization_config.
Quantisation read_quantisation(const Config& settings);

}  // namespace plimsoll::gguf
