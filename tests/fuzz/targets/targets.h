#pragma once

// Each target gives arbitrary bytes to one parser. It may throw an Error, as a refusal. Any other
// exception, and any check that fails, is a finding.

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace plimsoll {
class Tokenizer;
}

namespace plimsoll::fuzz {

using Target = void (*)(std::string_view input);

void safetensors_file(std::string_view input);
void gguf_file(std::string_view input);
// A tokenizer.json, a zero byte, and a text for it.
void tokenizer_file(std::string_view input);
// A byte that chooses a tokenizer, and a text for it.
void tokenizer_text(std::string_view input);
void jinja_template(std::string_view input);
// What follows "data:". No other kind of URL can be reached from here.
void data_url(std::string_view input);
void image_file(std::string_view input);
// A letter that chooses the route, the JSON, and perhaps a zero byte and binary tensors.
void kserve_body(std::string_view input);
// A byte that chooses the formats, and the reply.
void model_reply(std::string_view input);

// By the function's name. An unknown one is an Error.
Target target_named(std::string_view name);
// The refusal, if there is one.
std::optional<std::string> run(Target target, std::string_view input);

// Encodes `text` if it is UTF-8, and also takes its bytes for tokens, which it decodes.
void exercise(const Tokenizer& tokenizer, std::string_view text);

bool is_utf8(std::string_view bytes);
// The second part is empty if there is no zero byte.
std::pair<std::string_view, std::string_view> split_at_zero(std::string_view input);
// 0 if there is none.
unsigned take_byte(std::string_view& input);

}  // namespace plimsoll::fuzz
