#include "server/call_plan.h"

#include <utility>

#include "base/byte_size.h"
#include "base/json.h"
#include "server/common/api_error.h"
#include "text/reply/tool_grammar.h"

namespace plimsoll {
namespace {

using Choice = ToolOffer::Choice;
using Kind = OutputFormat::Kind;

// The ToolSet, and a tag as a tree and as text.
void charge_for_tag(const Json& tools, Reading& reading) {
  const JsonShape shape = measure_json(reading.print(tools, "tools"));
  reading.charge(2 * shape.tree_bytes() + printing_bytes_bound(tools) +
                     8 * kKiB * static_cast<int64_t>(tools.size()),
                 "the grammar of the tools");
}

Json element(std::string_view type, std::string_view name, Json value) {
  Json::object_t members;
  members.reserve(2);
  members.emplace_back("type", type);
  members.emplace_back(name, std::move(value));
  return members;
}

// As a part of a structural tag.
Json to_element(OutputFormat& format, Reading& reading) {
  switch (format.kind) {
    case Kind::kJsonSchema:
      return element("json_schema", "json_schema", reading.parse(format.source, "the schema"));
    case Kind::kRegex:
      return element("regex", "pattern", std::move(format.source));
    case Kind::kGrammar:
      return element("grammar", "grammar", std::move(format.source));
    case Kind::kChoice: {
      reading.charge(512 * std::ssize(format.choices), "the choices");
      Json texts = Json::array();
      for (std::string& text : format.choices) {
        texts.push_back(element("const_string", "value", std::move(text)));
      }
      return element("or", "elements", std::move(texts));
    }
    default:
      return element("json_schema", "json_schema", {{"type", "object"}});
  }
}

std::string calls_or_content_tag(const std::string& calls_tag, OutputFormat& content,
                                 Reading& reading) {
  Json either = Json::array();
  either.push_back(std::move(reading.parse(calls_tag, "tools").at("format")));
  either.push_back(to_element(content, reading));
  return reading.print(
      element("structural_tag", "format", element("or", "elements", std::move(either))), "tools");
}

std::optional<std::string> make_tag(const ToolOffer& offer, ToolFormat tool_format,
                                    std::optional<OutputFormat>& content, Reading& reading) {
  const Json& tools = *offer.tools;
  if (offer.choice == Choice::kNamed) return named_call_tag(tool_format, tools, offer.name);
  if (offer.choice == Choice::kAuto) {
    if (!content) return strict_calls_tag(tool_format, tools, offer.allows_parallel_calls);
    if (content->kind == Kind::kStructuralTag) return std::nullopt;  // it spells out its own calls
  }
  std::string calls = required_calls_tag(tool_format, tools, offer.allows_parallel_calls);
  if (offer.choice == Choice::kRequired) return calls;
  return calls_or_content_tag(calls, *content, reading);
}

}  // namespace

void plan_calls(const Chat& chat, Reading& reading, std::optional<OutputFormat>& format,
                ReplyOptions& reply) {
  const ToolOffer& offer = chat.offer;
  if (offer.choice == Choice::kNone) return;
  if (offer.choice == Choice::kAuto && chat.tool_format == ToolFormat::kNone) {
    refuse_field(offer.field(),
                 "cannot be left to the model's choice, since no parser reads its calls; start the "
                 "server with --tool-call-parser, or set 'tool_choice' to 'required' or 'none'");
  }
  reply.parsing.tool_format =
      chat.tool_format == ToolFormat::kNone ? ToolFormat::kHermes : chat.tool_format;
  reply.allows_parallel_calls = offer.allows_parallel_calls;
  reply.uses_function_call = offer.is_legacy;

  charge_for_tag(*offer.tools, reading);
  reply.tool_set_bytes = printing_bytes_bound(*offer.tools) * 4;
  std::optional<std::string> tag;
  try {
    reply.parsing.tools = std::make_shared<const ToolSet>(*offer.tools);
    tag = make_tag(offer, reply.parsing.tool_format, format, reading);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidInput) throw;
    throw ApiError(400, error.what(), offer.field());
  }
  if (!tag) return;
  if (format && offer.choice != Choice::kAuto) {
    reply.add_notice("the format has no effect, since a forced call has no content");
  }
  const bool allows_any_whitespace =
      format ? format->allows_any_whitespace : reading.options.allows_any_whitespace;
  format = OutputFormat{.kind = Kind::kStructuralTag,
                        .source = std::move(*tag),
                        .allows_any_whitespace = allows_any_whitespace};
}

}  // namespace plimsoll
