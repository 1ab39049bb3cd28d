#include "server/format_fields.h"

#include <utility>

#include "base/json.h"
#include "server/common/api_error.h"
#include "server/unsupported_fields.h"

namespace plimsoll {
namespace {

using Kind = OutputFormat::Kind;

struct Constraint {
  Kind kind;
  std::string_view name;      // in structured_outputs
  std::string_view old_name;  // in the body
};

constexpr Constraint kConstraints[] = {
    {Kind::kJsonSchema, "json", "guided_json"},
    {Kind::kRegex, "regex", "guided_regex"},
    {Kind::kChoice, "choice", "guided_choice"},
    {Kind::kGrammar, "grammar", "guided_grammar"},
    {Kind::kStructuralTag, "structural_tag", "structural_tag"},
};

class FormatReader {
 public:
  explicit FormatReader(Reading& reading)
      : reading_(reading), allows_any_whitespace_(reading.options.allows_any_whitespace) {}

  std::optional<OutputFormat> read(Fields& fields) && {
    if (Json* object = fields.find("response_format")) read_response_format(*object);
    if (Json* object = fields.find("structured_outputs")) read_structured_outputs(*object);
    for (const Constraint& constraint : kConstraints) {
      read_constraint(fields, constraint.old_name, constraint.kind);
    }
    const std::string backend = fields.string("guided_decoding_backend").value_or("auto");
    if (backend != "auto" && backend != "xgrammar") {
      reading_.ignored.add("guided_decoding_backend", "has no effect: XGrammar is the only one");
    }
    if (chosen_) chosen_->allows_any_whitespace = allows_any_whitespace_;
    return std::move(chosen_);
  }

 private:
  OutputFormat& choose(std::string field, Kind kind) {
    if (chosen_) {
      refuse_field(field, fmt::format("cannot be used with '{}': a reply has only one format",
                                      chosen_field_));
    }
    chosen_field_ = std::move(field);
    return chosen_.emplace(OutputFormat{.kind = kind});
  }

  // Whether `name` is given.
  bool read_constraint(Fields& fields, std::string_view name, Kind kind) {
    Json* value = fields.find(name);
    if (value == nullptr) return false;
    const std::string field = fields.path_of(name);
    OutputFormat& format = choose(field, kind);
    const bool is_json = kind == Kind::kJsonSchema || kind == Kind::kStructuralTag;
    if (kind == Kind::kChoice) {
      format.choices = take_strings(*value, field);
      if (format.choices.empty()) refuse_field(field, "must not be empty");
    } else if (!is_json || value->is_string()) {
      format.source = take_string(*value, field);
    } else if (value->is_object()) {
      format.source = reading_.print(*value, field);
    } else {
      refuse_type(*value, field, "an object, or a string of JSON");
    }
    return true;
  }

  void read_response_format(Json& object) {
    Fields fields(object, "response_format");
    const std::string type =
        fields.require_one_of("type", {"text", "json_object", "json_schema", "structural_tag"});
    if (type == "structural_tag") {
      choose("response_format", Kind::kStructuralTag).source =
          reading_.print(object, "response_format");
      for (const std::string_view name : {"format", "structures", "triggers"}) fields.find(name);
    } else if (type == "json_schema") {
      Fields inner(fields.require("json_schema"), fields.path_of("json_schema"));
      for (const std::string_view name : {"name", "description"}) inner.string(name);
      inner.boolean("strict");  // every schema is enforced
      const bool has_schema = read_constraint(inner, "schema", Kind::kJsonSchema) ||
                              read_constraint(inner, "json_schema", Kind::kJsonSchema);
      if (!has_schema) inner.require("schema");
      inner.finish(reading_.ignored);
    } else if (type == "json_object" && !read_constraint(fields, "schema", Kind::kJsonSchema)) {
      choose("response_format", Kind::kJsonObject);
    }
    if (type != "json_schema" && fields.find("json_schema") != nullptr) {
      refuse_field(fields.path_of("json_schema"), "needs 'type' to be 'json_schema'");
    }
    fields.finish(reading_.ignored);
  }

  void read_structured_outputs(Json& object) {
    Fields fields(object, "structured_outputs");
    for (const Constraint& constraint : kConstraints) {
      read_constraint(fields, constraint.name, constraint.kind);
    }
    if (fields.boolean("json_object").value_or(false)) {
      choose(fields.path_of("json_object"), Kind::kJsonObject);
    }
    if (fields.boolean("disable_any_whitespace").value_or(false)) allows_any_whitespace_ = false;
    fields.boolean("disable_fallback");  // there is none
    refuse_unless_harmless(fields, "whitespace_pattern", "[]", "set 'disable_any_whitespace'");
    refuse_unless_harmless(fields, "disable_additional_properties", "[false]",
                           "set 'additionalProperties' to false in the schema");
    fields.refuse_near_misses();
    // Whatever else is here was meant to constrain the reply.
    if (const std::vector<std::string_view> names = fields.unread(); !names.empty()) {
      refuse_field(fields.path_of(names.front()),
                   "is not known; the constraints are json, regex, choice, grammar, json_object "
                   "and structural_tag");
    }
  }

  Reading& reading_;
  bool allows_any_whitespace_;
  std::optional<OutputFormat> chosen_;
  std::string chosen_field_;
};

}  // namespace

std::optional<OutputFormat> read_format(Fields& fields, Reading& reading) {
  return FormatReader(reading).read(fields);
}

}  // namespace plimsoll
