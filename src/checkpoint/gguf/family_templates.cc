#include "checkpoint/gguf/family_templates.h"

#include <initializer_list>

namespace plimsoll::gguf {
namespace {

// Sets `system` and `turns`.
constexpr std::string_view kSystemApart = R"(
{%- set has_system = messages and messages[0].role == 'system' -%}
{%- set system = messages[0].content if has_system else '' -%}
{%- set turns = messages[1:] if has_system else messages -%}
)";

constexpr std::string_view kChatMl = R"(
{%- for message in messages -%}
  {{- '<|im_start|>' ~ message.role ~ '\n' ~ (message.content or '') ~ '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
)";

constexpr std::string_view kJsonCalls = R"(
{%- set example = '{"name": <function-name>, "arguments": <args-json-object>}' -%}
{%- macro write_call(function) -%}
  {{- '{"name": "' ~ function.name ~ '", "arguments": ' -}}
  {{- function.arguments if function.arguments is string else function.arguments | tojson -}}
  {{- '}' -}}
{%- endmacro -%}
)";

constexpr std::string_view kTaggedCalls = R"(
{%- set example = '<function=function_name>\n<parameter=parameter_name>\nvalue\n</parameter>\n</function>' -%}
{%- macro write_call(function) -%}
  {{- '<function=' ~ function.name ~ '>\n' -}}
  {%- for key, value in function.arguments.items() -%}
    {{- '<parameter=' ~ key ~ '>\n' ~ (value if value is string else value | tojson) -}}
    {{- '\n</parameter>\n' -}}
  {%- endfor -%}
  {{- '</function>' -}}
{%- endmacro -%}
)";

// Follows one of the two above. Results that follow each other share a turn.
constexpr std::string_view kQwenTurns = R"(
{%- if tools -%}
  {{- '<|im_start|>system\n' ~ (system ~ '\n\n' if system else '') -}}
  {{- '# Tools\n\nThese functions are there to help you answer:\n<tools>\n' -}}
  {%- for tool in tools -%}{{- tool | tojson -}}{{- '\n' -}}{%- endfor -%}
  {{- '</tools>\n\nWrite each call of a function in this form:\n' -}}
  {{- '<tool_call>\n' ~ example ~ '\n</tool_call><|im_end|>\n' -}}
{%- elif has_system -%}
  {{- '<|im_start|>system\n' ~ system ~ '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in turns -%}
  {%- if message.role == 'tool' -%}
    {%- if loop.first or turns[loop.index0 - 1].role != 'tool' -%}{{- '<|im_start|>user' -}}{%- endif -%}
    {{- '\n<tool_response>\n' ~ message.content ~ '\n</tool_response>' -}}
    {%- if loop.last or turns[loop.index0 + 1].role != 'tool' -%}{{- '<|im_end|>\n' -}}{%- endif -%}
  {%- else -%}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ (message.content or '') -}}
    {%- for call in message.tool_calls or [] -%}
      {%- if message.content or not loop.first -%}{{- '\n' -}}{%- endif -%}
      {{- '<tool_call>\n' ~ write_call(call.function) ~ '\n</tool_call>' -}}
    {%- endfor -%}
    {{- '<|im_end|>\n' -}}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
)";

constexpr std::string_view kMayThink = R"(
{%- if add_generation_prompt and enable_thinking is false -%}
  {{- '<think>\n\n</think>\n\n' -}}
{%- endif -%}
)";

constexpr std::string_view kOpensThinking = R"(
{%- if add_generation_prompt -%}
  {{- '<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n' -}}
{%- endif -%}
)";

constexpr std::string_view kLlama3 = R"(
{%- macro header(role) -%}{{- '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' -}}{%- endmacro -%}
{{- bos_token -}}
{%- if has_system or tools -%}
  {{- header('system') ~ (system | trim) -}}
  {%- if tools -%}
    {{- ('\n\n' if system else '') ~ 'These functions are there to help you answer:\n\n' -}}
    {%- for tool in tools -%}{{- tool | tojson -}}{{- '\n\n' -}}{%- endfor -%}
    {{- 'To call one, reply with only this JSON: {"name": its name, "parameters": an object of its arguments}' -}}
  {%- endif -%}
  {{- '<|eot_id|>' -}}
{%- endif -%}
{%- for message in turns -%}
  {{- header('ipython' if message.role == 'tool' else message.role) ~ ((message.content or '') | trim) -}}
  {%- for call in message.tool_calls or [] -%}
    {{- ('' if loop.first else '; ') ~ '{"name": "' ~ call.function.name ~ '", "parameters": ' -}}
    {{- call.function.arguments | tojson -}}{{- '}' -}}
  {%- endfor -%}
  {{- '<|eot_id|>' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- header('assistant') -}}{%- endif -%}
)";

constexpr std::string_view kLlama2 = R"(
{%- for message in turns -%}
  {%- if message.role == 'assistant' -%}
    {{- ' ' ~ (message.content | trim) ~ ' ' ~ eos_token -}}
  {%- else -%}
    {{- bos_token ~ '[INST] ' -}}
    {%- if loop.first and system -%}{{- '<<SYS>>\n' ~ system ~ '\n<</SYS>>\n\n' -}}{%- endif -%}
    {{- (message.content | trim) ~ ' [/INST]' -}}
  {%- endif -%}
{%- endfor -%}
)";

// Follows a line that sets `after` and `before`: the spaces beside the marks, which differ with
// the tokenizer.
constexpr std::string_view kMistral = R"(
{{- bos_token -}}
{%- for message in turns -%}
  {%- if message.role == 'assistant' -%}
    {{- after ~ (message.content | trim) ~ eos_token -}}
  {%- else -%}
    {{- '[INST]' ~ after ~ (system ~ '\n\n' if loop.first and system else '') -}}
    {{- message.content ~ before ~ '[/INST]' -}}
  {%- endif -%}
{%- endfor -%}
)";

constexpr int kLlama2Positions = 4096;

FamilyTemplate joined(std::string_view name, std::initializer_list<std::string_view> parts) {
  FamilyTemplate family{name, {}};
  for (const std::string_view part : parts) family.source += part;
  return family;
}

}  // namespace

std::optional<FamilyTemplate> family_template(
    const Header& header, const std::function<bool(std::string_view)>& has_mark) {
  const std::optional<std::string> architecture = header.find_text("general.architecture");
  if (has_mark("<|im_start|>")) {
    if (architecture == "qwen35") {
      return joined("Qwen3.5", {kSystemApart, kTaggedCalls, kQwenTurns, kOpensThinking});
    }
    if (architecture == "qwen3") {
      return joined("Qwen3", {kSystemApart, kJsonCalls, kQwenTurns, kMayThink});
    }
    if (architecture == "qwen2") return joined("Qwen2", {kSystemApart, kJsonCalls, kQwenTurns});
    return joined("ChatML", {kChatMl});
  }
  if (has_mark("<|start_header_id|>")) return joined("Llama 3", {kSystemApart, kLlama3});
  const bool has_pieces = header.find_text("tokenizer.ggml.model") == "llama";
  if (has_mark("[INST]")) {
    const std::string_view spaces = has_pieces ? "{%- set after = ' ' -%}{%- set before = '' -%}"
                                               : "{%- set after = '' -%}{%- set before = '' -%}";
    return joined("Mistral", {kSystemApart, spaces, kMistral});
  }
  if (!has_pieces || architecture != "llama") return std::nullopt;
  // These two have vocabularies of one size, and no token of their own for a turn.
  if (header.find_count("llama.context_length") <= kLlama2Positions) {
    return joined("Llama 2", {kSystemApart, kLlama2});
  }
  return joined("Mistral",
                {kSystemApart, "{%- set after = ' ' -%}{%- set before = ' ' -%}", kMistral});
}

}  // namespace plimsoll::gguf
