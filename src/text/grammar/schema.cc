#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/json.h"
#include "text/grammar/conjunction.h"
#include "text/grammar/pattern.h"

namespace plimsoll {
namespace {

constexpr unsigned kNumbers = kJsonIntegers | kJsonFractions;

struct Keyword {
  std::string_view name;
  unsigned types;  // of the values that it says something about
};

constexpr auto kEnforced = std::to_array<Keyword>({
    {"properties", kJsonObjects},
    {"required", kJsonObjects},
    {"additionalProperties", kJsonObjects},
    {"unevaluatedProperties", kJsonObjects},
    {"patternProperties", kJsonObjects},
    {"propertyNames", kJsonObjects},
    {"minProperties", kJsonObjects},
    {"maxProperties", kJsonObjects},
    {"items", kJsonArrays},
    {"prefixItems", kJsonArrays},
    {"unevaluatedItems", kJsonArrays},
    {"minItems", kJsonArrays},
    {"maxItems", kJsonArrays},
    {"uniqueItems", kJsonArrays},
    {"pattern", kJsonStrings},
    {"format", kJsonStrings},
    {"minLength", kJsonStrings},
    {"maxLength", kJsonStrings},
    {"minimum", kNumbers},
    {"maximum", kNumbers},
    {"exclusiveMinimum", kNumbers},
    {"exclusiveMaximum", kNumbers},
    {"multipleOf", kNumbers},
});

constexpr auto kRefused = std::to_array<Keyword>({
    {"not", kAllJson},
    {"if", kAllJson},
    {"$dynamicRef", kAllJson},
    {"$recursiveRef", kAllJson},
    {"dependencies", kJsonObjects},
    {"dependentRequired", kJsonObjects},
    {"dependentSchemas", kJsonObjects},
    {"contains", kJsonArrays},
});

// The tightest of a keyword's values.
const Json* bound(const Conjunction& schema, std::string_view keyword, bool is_lower) {
  const Json* tightest = nullptr;
  for (const Json* const value : schema.values(keyword)) {
    if (!value->is_number()) schema.refuse(keyword, "it must be a number");
    if (tightest == nullptr || (is_lower ? *value > *tightest : *value < *tightest)) {
      tightest = value;
    }
  }
  return tightest;
}

std::optional<int64_t> count(const Conjunction& schema, std::string_view keyword) {
  const Json* const value = bound(schema, keyword, keyword.starts_with("min"));
  if (value == nullptr) return std::nullopt;
  const auto number = value->get<double>();
  if (number < 0 || number != std::floor(number)) {
    schema.refuse(keyword, "it must be a whole number, 0 or more");
  }
  return static_cast<int64_t>(std::min<double>(number, std::numeric_limits<int32_t>::max()));
}

// A keyword of which XGrammar takes one value.
const Json* only(const Conjunction& schema, std::string_view keyword) {
  const std::vector<const Json*> values = schema.values(keyword);
  for (const Json* const value : values) {
    if (*value != *values.front()) schema.refuse(keyword, "it is given twice, with two values");
  }
  return values.empty() ? nullptr : values.front();
}

const std::string* only_text(const Conjunction& schema, std::string_view keyword) {
  const Json* const value = only(schema, keyword);
  if (value != nullptr && !value->is_string()) schema.refuse(keyword, "it must be a string");
  return value == nullptr ? nullptr : &value->get_ref<const std::string&>();
}

// Without `type`, values are of the types that the other keywords speak of.
unsigned written_types(const Conjunction& schema) {
  if (schema.is_false() || schema.has("type")) return schema.types();
  unsigned types = 0;
  for (const Keyword& keyword : kEnforced) types |= schema.has(keyword.name) ? keyword.types : 0;
  return types == 0 ? kAllJson : types;
}

bool is_open_object(const Conjunction& schema) {
  if (schema.has("unevaluatedProperties") || schema.of_property(std::nullopt).is_false()) {
    return false;
  }
  // A schema that lists properties and is silent about others gets only those that it lists.
  return schema.has("additionalProperties") || !schema.has("properties");
}

// Whether no value that is written for `written` can meet `other`. False if that is not certain.
bool excludes(const Conjunction& written, const Conjunction& other, int depth = 0) {
  const auto constants = written.constants();
  const bool is_settled = !constants && written.forks().empty();
  const unsigned types = is_settled ? written_types(written) : written.types();
  if ((types & other.types()) == 0) return true;
  if (constants) {
    Conjunction both = written;
    for (const Json* const part : other.parts()) both.add(*part);
    return both.constants().value_or(*constants).empty();
  }
  constexpr int kDeepestProof = 3;
  if (types != kJsonObjects || depth == kDeepestProof) return false;
  const std::vector<std::string_view> names = written.property_names();
  const bool has_only_names =
      is_settled && !is_open_object(written) && !written.has("patternProperties");
  for (const std::string_view name : other.required()) {
    if (has_only_names && std::ranges::find(names, name) == names.end()) return true;
  }
  for (const auto& required : {written.required(), other.required()}) {
    for (const std::string_view name : required) {
      if (excludes(written.of_property(name), other.of_property(name), depth + 1)) return true;
    }
  }
  return false;
}

class SchemaWriter {
 public:
  SchemaWriter(const Json& document, FormatSource& source, Meter& meter)
      : document_(document), source_(source), meter_(meter) {}

  Json write_document() {
    Conjunction root(document_, meter_, "#");
    root.add(document_);
    // In place, since the XML styles of tool calls look for the properties there.
    Json result = write_in_place(root);
    if (is_false(result)) fail_input("no value can meet the JSON schema");
    if (!definitions_.empty()) result["$defs"] = std::move(definitions_);
    return result;
  }

 private:
  static bool is_false(const Json& schema) { return schema.is_boolean(); }

  // For a piece of the result and its text. The result can be far larger than the document.
  void take(size_t text_bytes) {
    constexpr int64_t kValueBytes = 256;
    const int64_t bytes = kValueBytes + 16 * static_cast<int64_t>(text_bytes);
    meter_.take(bytes);
    source_.taken_bytes += bytes;
  }

  // An object, or `false` if no value meets it.
  Json write(const Conjunction& schema) {
    if (schema.is_false() || !schema.has_followed_reference()) return write_in_place(schema);
    std::vector<const Json*> identity = schema.identity();
    take(identity.size());
    const auto [entry, is_new] = names_.try_emplace(std::move(identity), name_of(names_.size()));
    if (is_new) {
      Json definition = write_in_place(schema);
      if (is_false(definition)) unmeetable_.insert(entry->second);
      append(definitions_, entry->second, std::move(definition));
    }
    if (unmeetable_.contains(entry->second)) return false;
    return {{"$ref", "#/$defs/" + entry->second}};
  }

  // XGrammar names its rules after definitions, and drops their digits.
  static std::string name_of(size_t index) {
    std::string name = std::to_string(index);
    for (char& digit : name) digit = static_cast<char>(digit - '0' + 'a');
    return name;
  }

  // Without a search for the name, which would take quadratic time.
  static void append(Json& object, std::string_view name, Json value) {
    object.get_ref<Json::object_t&>().emplace_back(name, std::move(value));
  }

  Json write_in_place(const Conjunction& schema) {
    take(schema.parts().size() + schema.place().size() / 8);
    if (schema.is_false()) return false;
    if (!schema.forks().empty()) return write_fork(schema);
    const unsigned types = written_types(schema);
    for (const Keyword& keyword : kRefused) {
      if ((keyword.types & types) != 0 && schema.has(keyword.name)) {
        schema.refuse(keyword.name, "it is not supported; remove it, and check replies yourself");
      }
    }
    if (const auto constants = schema.constants()) return write_constants(schema, *constants);
    if (types == kAllJson && !schema.has("type")) return Json::object();
    Json branches = Json::array();
    if ((types & kJsonObjects) != 0) branches.push_back(write_object(schema));
    if ((types & kJsonArrays) != 0) branches.push_back(write_array(schema));
    if ((types & kJsonStrings) != 0) branches.push_back(write_string(schema));
    if ((types & kNumbers) != 0) {
      branches.push_back(write_number(schema, (types & kJsonFractions) == 0));
    }
    if ((types & kJsonBooleans) != 0) branches.push_back({{"type", "boolean"}});
    if ((types & kJsonNull) != 0) branches.push_back({{"type", "null"}});
    return any_of(std::move(branches));
  }

  static Json any_of(Json branches) {
    std::erase_if(branches.get_ref<Json::array_t&>(), is_false);
    if (branches.empty()) return false;
    if (branches.size() == 1) return std::move(branches.front());
    return {{"anyOf", std::move(branches)}};
  }

  Json write_fork(const Conjunction& schema) {
    const Conjunction::Fork& fork = schema.forks().front();
    Json branches = Json::array();
    for (size_t index = 0; index < fork.branches->size(); ++index) {
      const Conjunction branch = schema.with_branch(index);
      for (size_t other = 0; fork.is_exclusive && other < fork.branches->size(); ++other) {
        if (other != index && !excludes(branch, schema.with_branch(other))) {
          schema.refuse("oneOf", fmt::format("a value for branch {} might also meet branch {}; use "
                                             "anyOf, or tell them apart by type or by a const",
                                             index, other));
        }
      }
      branches.push_back(write(branch));
    }
    return any_of(std::move(branches));
  }

  // XGrammar takes two schemas for one if they differ only under such keys as "title", even where
  // those are names of properties or keys of constants. This sets them apart.
  void set_apart(Json& schema) { schema["x-serial"] = serial_++; }

  Json write_constants(const Conjunction& schema, const std::vector<const Json*>& constants) {
    Json listed = Json::array();
    for (const Json* const constant : constants) {
      take(4 * dump_json(*constant).size());
      if (meets_the_rest(schema, *constant)) listed.push_back(*constant);
    }
    if (listed.empty()) return false;
    const bool has_keys = std::ranges::any_of(listed, &Json::is_structured);
    Json result = {{"enum", std::move(listed)}};
    if (has_keys) set_apart(result);
    return result;
  }

  static bool meets_the_rest(const Conjunction& schema, const Json& constant) {
    const auto refuse_any = [&](std::initializer_list<std::string_view> keywords) {
      for (const std::string_view keyword : keywords) {
        if (schema.has(keyword)) schema.refuse(keyword, "it is not checked beside enum or const");
      }
    };
    if (constant.is_string()) {
      refuse_any({"pattern"});
      const int64_t length = std::ranges::count_if(constant.get_ref<const std::string&>(),
                                                   [](char byte) { return (byte & 0xC0) != 0x80; });
      return length >= count(schema, "minLength").value_or(0) &&
             length <= count(schema, "maxLength").value_or(length);
    }
    if (constant.is_number()) {
      refuse_any({"multipleOf", "exclusiveMinimum", "exclusiveMaximum"});
      const Json* const lowest = bound(schema, "minimum", true);
      const Json* const highest = bound(schema, "maximum", false);
      return (lowest == nullptr || constant >= *lowest) &&
             (highest == nullptr || constant <= *highest);
    }
    const unsigned types = constant.is_object() ? kJsonObjects : kJsonArrays;
    for (const Keyword& keyword : kEnforced) {
      if (constant.is_structured() && keyword.types == types) refuse_any({keyword.name});
    }
    return true;
  }

  // Both `unevaluated` keywords are met by writing nothing that the schema does not list, if they
  // stand where they see every list.
  static void check_unevaluated(const Conjunction& schema, std::string_view keyword,
                                std::string_view list) {
    const std::vector<const Json*>& parts = schema.parts();
    const bool is_inner = std::any_of(parts.begin() + (parts.empty() ? 0 : 1), parts.end(),
                                      [&](const Json* part) { return part->contains(keyword); });
    if (is_inner && schema.values(list).size() > 1) {
      schema.refuse(keyword, "it is not supported inside one of several combined schemas");
    }
  }

  Json write_object(const Conjunction& schema) {
    check_unevaluated(schema, "unevaluatedProperties", "properties");
    const std::vector<std::string_view> required = schema.required();
    const bool has_unevaluated = schema.has("unevaluatedProperties");
    bool is_open = is_open_object(schema);
    Json result = {{"type", "object"}, {"properties", Json::object()}, {"required", required}};
    for (const std::string_view name : schema.property_names()) {
      take(2 * name.size());
      const Conjunction property = schema.of_property(name);
      if (has_unevaluated && property.parts().empty()) {
        schema.refuse("unevaluatedProperties", "a property has no schema of its own");
      }
      Json written = write(property);
      if (!is_false(written)) {
        append(result["properties"], name, std::move(written));
      } else if (std::ranges::binary_search(required, name)) {
        return false;
      } else {
        is_open = false;  // or that name could come as an additional one
      }
    }
    Json others = is_open ? write(schema.of_property(std::nullopt)) : Json(false);
    is_open = !is_false(others);
    result["additionalProperties"] = std::move(others);
    is_open |= write_key_rules(schema, result);

    if (const std::optional<int64_t> fewest = count(schema, "minProperties")) {
      if (is_open && *fewest > std::max<int64_t>(std::ssize(required), 1)) {
        schema.refuse("minProperties", "with free names, a reply could meet it by repeating one");
      }
      result["minProperties"] = *fewest;
    }
    if (const auto most = count(schema, "maxProperties")) result["maxProperties"] = *most;
    set_apart(result);
    return result;
  }

  // True if it lets in names of its own.
  bool write_key_rules(const Conjunction& schema, Json& result) {
    const bool has_names = !schema.property_names().empty();
    const Json keys = write_keys(schema.of_keyword("propertyNames"));
    const bool limits_keys = keys != Json{{"type", "string"}};
    const Json* const patterns = only(schema, "patternProperties");
    if (patterns != nullptr && !patterns->empty()) {
      const std::vector<const Json*>& parts = schema.parts();
      const bool is_split = std::ranges::any_of(parts, [](const Json* part) {
        return part->contains("additionalProperties") && !part->contains("patternProperties");
      });
      if (has_names || limits_keys || is_split || patterns->size() > 1) {
        schema.refuse("patternProperties",
                      "only one pattern is supported, with no other rule for the names");
      }
      Conjunction value(document_, meter_, schema.place() + "/patternProperties");
      value.add(patterns->front());
      result["additionalProperties"] = false;
      Json written = write(value);
      if (is_false(written)) return false;
      result["patternProperties"][write_pattern(schema, patterns->begin().key())] =
          std::move(written);
      return true;
    }
    if (limits_keys && has_names) {
      schema.refuse("propertyNames", "it is not supported beside properties or required");
    }
    if (is_false(keys)) result["additionalProperties"] = false;
    if (limits_keys && !is_false(result["additionalProperties"])) result["propertyNames"] = keys;
    return false;
  }

  Json write_keys(Conjunction keys) {
    static const Json string_schema = {{"type", "string"}};
    keys.add(string_schema);
    return write_in_place(keys);
  }

  Json write_array(const Conjunction& schema) {
    check_unevaluated(schema, "unevaluatedItems", "prefixItems");
    size_t listed = 0;
    for (const std::string_view keyword : {"prefixItems", "items"}) {
      for (const Json* const value : schema.values(keyword)) {
        if (value->is_array()) listed = std::max(listed, value->size());
      }
    }
    const int64_t fewest = count(schema, "minItems").value_or(0);
    const std::optional<int64_t> most = count(schema, "maxItems");
    Json first = Json::array();
    Json rest = false;
    while (!most || std::ssize(first) < *most) {
      const Conjunction item = schema.of_item(first.size());
      if (first.size() == listed) {
        const bool is_closed =
            schema.has("unevaluatedItems") || std::ssize(first) >= std::max<int64_t>(fewest, 1);
        if (!item.parts().empty() || !is_closed) rest = write(item);
        break;
      }
      Json written = write(item);
      if (is_false(written)) break;
      first.push_back(std::move(written));
    }
    const std::optional<int64_t> longest = is_false(rest) ? std::ssize(first) : most;
    if (fewest > longest.value_or(fewest)) return false;
    for (const Json* const is_unique : schema.values("uniqueItems")) {
      if (*is_unique != false && longest.value_or(2) > 1) {
        schema.refuse("uniqueItems", "it is not supported; remove it, and check replies yourself");
      }
    }
    Json result = {{"type", "array"}, {"items", std::move(rest)}, {"minItems", fewest}};
    if (!first.empty()) result["prefixItems"] = std::move(first);
    if (most) result["maxItems"] = *most;
    return result;
  }

  std::string write_pattern(const Conjunction& schema, std::string_view regex) {
    take(8 * regex.size() + schema.place().size());
    std::string pattern = in_printable_ascii(in_xgrammar_dialect(regex));
    if (patterns_.insert(pattern).second) {
      source_.patterns.push_back(
          {dump_json({{"type", "string"}, {"pattern", pattern}}), schema.place()});
    }
    return pattern;
  }

  Json write_string(const Conjunction& schema) {
    const int64_t shortest = count(schema, "minLength").value_or(0);
    const std::optional<int64_t> longest = count(schema, "maxLength");
    if (shortest > longest.value_or(shortest)) return false;
    const std::string* const pattern = only_text(schema, "pattern");
    const std::string* const format_name = only_text(schema, "format");
    const std::optional<StringFormat> format =
        format_name != nullptr ? string_format(*format_name, longest) : StringFormat{};
    if (!format) schema.refuse("format", fmt::format("\"{:.60}\" is not known", *format_name));
    const bool has_format = !format->builtin.empty() || !format->pattern.empty();

    Json result = {{"type", "string"}};
    if (!has_format && pattern == nullptr) {
      if (shortest > 0) result["minLength"] = shortest;
      if (longest && *longest < std::numeric_limits<int32_t>::max()) result["maxLength"] = *longest;
      return result;
    }
    if (has_format && pattern != nullptr) schema.refuse("pattern", "it has a format beside it");
    constexpr std::string_view kWhy =
        "it has a pattern or a format beside it; put the length into a pattern";
    if (shortest > format->shortest) schema.refuse("minLength", kWhy);
    if (longest && (!format->longest || *format->longest > *longest)) {
      schema.refuse("maxLength", kWhy);
    }
    if (!format->builtin.empty()) {
      result["format"] = format->builtin;
    } else {
      result["pattern"] = write_pattern(schema, has_format ? format->pattern : *pattern);
    }
    return result;
  }

  static Json write_number(const Conjunction& schema, bool is_integer) {
    Json result = {{"type", "number"}};
    if (const Json* const divisor = only(schema, "multipleOf")) {
      if (!divisor->is_number() || std::fmod(divisor->get<double>(), 1) != 0 || *divisor < 1 ||
          *divisor > 1024) {
        schema.refuse("multipleOf", "only whole numbers from 1 to 1024 are supported");
      }
      if (*divisor != 1) result["multipleOf"] = *divisor;
      is_integer = true;
    }
    if (is_integer) result["type"] = "integer";
    for (const std::string_view keyword :
         {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
      const bool is_lower = keyword.ends_with("inimum");
      const Json* const value = bound(schema, keyword, is_lower);
      if (value == nullptr) continue;
      result[keyword] = *value;
      if (is_integer && value->is_number_float()) {
        const bool rounds_up = is_lower != keyword.starts_with("exclusive");
        const auto number = value->get<double>();
        result[keyword] = rounds_up ? std::ceil(number) : std::floor(number);
      }
    }
    if (result.contains("multipleOf")) check_range_of_multiples(schema, result);
    return result;
  }

  // XGrammar lists the multiples in a range, and so ignores the keyword in a wide one.
  static void check_range_of_multiples(const Conjunction& schema, const Json& number) {
    constexpr double kNone = std::numeric_limits<double>::infinity();
    constexpr double kWidestRange = 10000;
    const double lowest =
        std::max(number.value("minimum", -kNone), number.value("exclusiveMinimum", -kNone) + 1);
    const double highest =
        std::min(number.value("maximum", kNone), number.value("exclusiveMaximum", kNone) - 1);
    if ((lowest != -kNone || highest != kNone) && highest - lowest >= kWidestRange) {
      schema.refuse("multipleOf", "beside it, give no bounds, or two that are under 10000 apart");
    }
  }

  const Json& document_;
  FormatSource& source_;
  Meter& meter_;
  std::map<std::vector<const Json*>, std::string> names_;  // of definitions
  std::set<std::string> unmeetable_;
  Json definitions_ = Json::object();
  std::set<std::string> patterns_;
  int serial_ = 0;
};

}  // namespace

Json enforceable_schema(const Json& schema, FormatSource& source, Meter& meter) {
  source.has_schemas = true;
  return SchemaWriter(schema, source, meter).write_document();
}

}  // namespace plimsoll
