#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/split.h"
#include "device/operations.h"
#include "image/processor.h"

namespace plimsoll {

// The value of --quantization that leaves the weights as the checkpoint has them.
inline constexpr std::string_view kNoQuantization = "none";

// The settings that decide a plan. What is set here is never changed to make a model fit.
struct FitOptions {
  bool adapt = true;  // --fit auto; with off, only the steps may shrink
  std::optional<int> max_model_len;
  std::optional<int> max_num_batched_tokens;
  std::optional<int> max_num_seqs;
  std::optional<std::string> quantization;  // from parse_quantization()
  std::optional<CacheFormat> kv_cache_format;
  bool has_fp8_activations = false;
  std::optional<int64_t> host_layer_bytes;  // --cpu-offload-gb
  std::optional<int64_t> kv_slab_bytes;
  std::optional<int64_t> kv_cache_limit_bytes;  // beside the pools' limits, which hold too
  bool enforce_eager = false;                   // no graphs
  ImageOptions images;                          // --mm-processor-kwargs
  std::optional<int64_t> named_images_bytes;    // --mm-processor-cache-gb
  Split split;
};

// These read a flag's value. They return nothing for "auto", and throw for what is not supported.
std::optional<std::string> parse_quantization(std::string_view value);
std::optional<CacheFormat> parse_kv_cache_dtype(std::string_view value);

// Whether a value of --activation-dtype asks for FP8. Throws for what is not supported.
bool parse_activation_dtype(std::string_view value);

// As --kv-cache-dtype spells it.
std::string_view cache_format_name(CacheFormat format);

}  // namespace plimsoll
