#include "plan/fit_options.h"

#include <algorithm>
#include <cctype>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "checkpoint/quantisation.h"
#include "plan/arrangement.h"

namespace plimsoll {

std::optional<std::string> parse_quantization(std::string_view value) {
  // "None" is how vLLM's command lines leave a flag unset.
  if (value.empty() || value == "auto" || value == "None") return std::nullopt;
  std::string name = lower_case(value);
  if (name == kNoQuantization || precision_named(name) || published_method_named(name)) return name;
  fail_input(
      "the quantisation '{}' is not supported\n"
      "  int8, int4 and fp8 quantise a 16-bit checkpoint as it loads, and none forbids that\n"
      "  awq, gptq, fp8, compressed-tensors and gguf checkpoints are read as they are",
      value);
}

std::optional<CacheFormat> parse_kv_cache_dtype(std::string_view value) {
  if (value.empty() || value == "auto" || value == "None") return std::nullopt;
  if (value == "fp8" || value == "fp8_e4m3") return CacheFormat::kFp8;
  if (value == "float16") {
    log_warning("--kv-cache-dtype float16 is taken as bfloat16, which has the same size");
  } else if (value != "bfloat16") {
    fail_input("a KV cache in '{}' is not supported: choose auto, bfloat16, fp8 or fp8_e4m3",
               value);
  }
  return CacheFormat::kBf16;
}

bool parse_activation_dtype(std::string_view value) {
  if (value == "fp8" || value == "fp8_e4m3") return true;
  if (value.empty() || value == "auto" || value == "None" || value == "bfloat16") return false;
  fail_input("the activation dtype '{}' is not supported: choose bfloat16 or fp8", value);
}

std::string_view cache_format_name(CacheFormat format) {
  return format == CacheFormat::kFp8 ? "fp8_e4m3" : "bfloat16";
}

}  // namespace plimsoll
