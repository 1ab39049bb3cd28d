#include "fuzz/targets/targets.h"

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll::fuzz {

Target target_named(std::string_view name) {
  constexpr std::pair<std::string_view, Target> kTargets[] = {
      {"safetensors_file", safetensors_file},
      {"gguf_file", gguf_file},
      {"tokenizer_file", tokenizer_file},
      {"tokenizer_text", tokenizer_text},
      {"jinja_template", jinja_template},
      {"data_url", data_url},
      {"image_file", image_file},
      {"kserve_body", kserve_body},
      {"model_reply", model_reply},
  };
  for (const auto& [known, target] : kTargets) {
    if (known == name) return target;
  }
  fail_input("there is no target '{}': tests/fuzz/targets/targets.h lists them", name);
}

std::optional<std::string> run(Target target, std::string_view input) {
  try {
    target(input);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return error.what();
  }
  return std::nullopt;
}

bool is_utf8(std::string_view bytes) {
  return tokenizing::scan_utf8(bytes).valid_bytes == bytes.size();
}

std::pair<std::string_view, std::string_view> split_at_zero(std::string_view input) {
  const size_t zero = input.find('\0');
  if (zero == std::string_view::npos) return {input, {}};
  return {input.substr(0, zero), input.substr(zero + 1)};
}

unsigned take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  return static_cast<unsigned char>(std::exchange(input, input.substr(1)).front());
}

}  // namespace plimsoll::fuzz
