#include "text/grammar/format_source.h"

#include <algorithm>

#include "base/json.h"
#include "text/grammar/pattern.h"
#include "text/grammar/schema.h"

namespace plimsoll {
namespace {

using Language = FormatSource::Language;

// A parsed value can take this many times its text, as in [0,0,0].
constexpr int64_t kParsedBytesPerByte = 48;
constexpr int64_t kCopiedBytesPerByte = 16;  // a control character is escaped in six

void take(FormatSource& source, Meter& meter, int64_t bytes) {
  meter.take(bytes);
  source.taken_bytes += bytes;
}

std::string choices_as_ebnf(const std::vector<std::string>& choices) {
  if (choices.empty()) fail_input("the list of choices is empty");
  std::string rules = "root ::= ";
  // EBNF escapes as JSON does.
  for (const std::string& choice : choices) rules += dump_json(choice) + " | ";
  rules.resize(rules.size() - 3);
  return rules;
}

// Reads the first definition: `root ::= ...` is EBNF and `start: ...` is Lark.
void read_grammar(const std::string& grammar, FormatSource& source) {
  constexpr std::string_view kNameCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  source.language = Language::kEbnf;
  source.text = grammar;
  std::string_view first_rule;
  for (std::string_view rest = grammar; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    line.remove_prefix(std::min(line.find_first_not_of(" \t?!"), line.size()));
    const std::string_view name = line.substr(0, line.find_first_not_of(kNameCharacters));
    const size_t colon = line.find(':');
    if (name.empty() || colon == std::string_view::npos) continue;
    if (source.language == Language::kEbnf && line.substr(colon).starts_with("::=")) return;
    source.language = Language::kLark;
    if (name == "start") return;
    if (first_rule.empty() && name.front() >= 'a') first_rule = name;
  }
  // As in vLLM, a Lark grammar with no `start` begins at its first rule.
  if (!first_rule.empty()) source.text += fmt::format("\nstart: {}\n", first_rule);
}

// The older form lists structures that have a schema between a beginning and an end.
Json from_legacy_tag(Json& tag) {
  Json tags = Json::array();
  for (Json& structure : tag["structures"]) {
    if (!structure.is_object() || !structure.contains("begin") || !structure.contains("end")) {
      fail_input("each of a structural tag's structures needs begin, schema and end");
    }
    const auto schema = structure.find(structure.contains("schema") ? "schema" : "schema_");
    Json content = {{"type", "json_schema"}, {"json_schema", true}};
    if (schema != structure.end() && !schema->is_null())
      content["json_schema"] = std::move(*schema);
    tags.push_back({{"type", "tag"},
                    {"begin", structure["begin"]},
                    {"content", std::move(content)},
                    {"end", structure["end"]}});
  }
  return {{"type", "structural_tag"},
          {"format",
           {{"type", "triggered_tags"}, {"triggers", tag["triggers"]}, {"tags", std::move(tags)}}}};
}

void rewrite_schemas(Json& part, int most_whitespace, FormatSource& source, Meter& meter) {
  if (!part.is_structured()) return;
  const auto schema = part.find("json_schema");
  if (schema == part.end()) {
    for (Json& child : part) rewrite_schemas(child, most_whitespace, source, meter);
    return;
  }
  *schema = enforceable_schema(*schema, source, meter);
  if (part.value("max_whitespace_cnt", Json()).is_null()) {
    part["max_whitespace_cnt"] = most_whitespace;
  }
}

}  // namespace

FormatSource source_of(const OutputFormat& format, Meter& meter) {
  FormatSource source;
  int64_t bytes = std::ssize(format.source);
  for (const std::string& choice : format.choices) bytes += 1 + std::ssize(choice);
  take(source, meter, bytes * kCopiedBytesPerByte);
  const auto parse = [&](std::string_view name) {
    take(source, meter, bytes * kParsedBytesPerByte);
    return parse_json(format.source, name);
  };
  // XGrammar reads C strings, so it would stop there.
  if (format.source.find('\0') != std::string::npos) {
    fail_input("the format holds a NUL character; write it as an escape");
  }

  switch (format.kind) {
    case OutputFormat::Kind::kJsonObject:
      source.text = R"({"type": "object", "additionalProperties": true})";
      break;
    case OutputFormat::Kind::kJsonSchema:
      source.text = dump_json(enforceable_schema(parse("the JSON schema"), source, meter));
      break;
    case OutputFormat::Kind::kRegex:
      source.language = Language::kRegex;
      source.text = in_xgrammar_dialect(format.source);
      break;
    case OutputFormat::Kind::kChoice:
      source.language = Language::kEbnf;
      source.text = choices_as_ebnf(format.choices);
      break;
    case OutputFormat::Kind::kGrammar:
      read_grammar(format.source, source);
      break;
    case OutputFormat::Kind::kStructuralTag: {
      Json tag = parse("the structural tag");
      if (tag.contains("structures")) tag = from_legacy_tag(tag);
      rewrite_schemas(tag, format.allows_any_whitespace ? kMostJsonWhitespace : 1, source, meter);
      source.language = Language::kStructuralTag;
      source.text = dump_json(tag);
      break;
    }
  }
  return source;
}

}  // namespace plimsoll
