#include "text/reply/tool_set.h"

#include <unordered_map>
#include <utility>

#include "base/json.h"
#include "text/reply/tool_list.h"

namespace plimsoll {
namespace {

using reply::member_of;

constexpr int kMaxSchemaDepth = 32;

int type_named(const Json& name) {
  static const std::map<std::string, int> kTypes = {
      {"string", kStringType},   {"integer", kNumberType}, {"number", kNumberType},
      {"boolean", kBooleanType}, {"null", kNullType},      {"array", kArrayType},
      {"object", kObjectType}};
  const auto found = name.is_string() ? kTypes.find(name.get<std::string>()) : kTypes.end();
  return found == kTypes.end() ? kAnyType : found->second;
}

int type_of_value(const Json& value) {
  return type_named(value.type_name());
}

// `types_of` of each element of an array, joined; or of the value itself.
template <typename TypesOf>
int any_of(const Json& value, TypesOf types_of) {
  if (!value.is_array()) return types_of(value);
  int types = 0;
  for (const Json& element : value) types |= types_of(element);
  return types;
}

// Reads one tool's schema. Each definition is read once, however the references are tangled.
class SchemaTypes {
 public:
  explicit SchemaTypes(const Json& root) : root_(root) {
    for (const char* group : {"$defs", "definitions"}) {
      const Json* definitions = member_of(root, group);
      if (!definitions || !definitions->is_object()) continue;
      for (const auto& [name, schema] : definitions->items()) {
        definitions_.emplace(std::string("#/") + group + "/" + name, &schema);
      }
    }
    definitions_.emplace("#", &root);
  }

  const Json* properties() const {
    const Json* target = target_of(root_);
    const Json* properties = member_of(target ? *target : root_, "properties");
    return properties && properties->is_object() ? properties : nullptr;
  }

  int of(const Json& schema, int depth = 0) {
    if (depth > kMaxSchemaDepth) return kAnyType;
    const auto of_part = [&](const Json& part) { return of(part, depth + 1); };
    if (const Json* target = target_of(schema)) {
      if (known_.emplace(target, kAnyType).second) known_[target] = of_part(*target);
      return known_[target];
    }
    if (const Json* values = member_of(schema, "enum")) {
      return any_of(*values, type_of_value) | kFixedForm;
    }
    if (const Json* value = member_of(schema, "const")) return type_of_value(*value) | kFixedForm;
    if (const Json* names = member_of(schema, "type")) {
      const bool has_form = member_of(schema, "pattern") || member_of(schema, "format");
      const bool is_nullable = member_of(schema, "nullable") && schema["nullable"] == true;
      return any_of(*names, type_named) | (has_form ? kFixedForm : 0) |
             (is_nullable ? kNullType : 0);
    }
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      if (const Json* parts = member_of(schema, keyword)) return any_of(*parts, of_part);
    }
    return kAnyType;
  }

 private:
  const Json* target_of(const Json& schema) const {
    const Json* reference = member_of(schema, "$ref");
    if (!reference || !reference->is_string()) return nullptr;
    const auto found = definitions_.find(reference->get_ref<const std::string&>());
    return found == definitions_.end() ? nullptr : found->second;
  }

  const Json& root_;
  std::unordered_map<std::string, const Json*> definitions_;
  std::unordered_map<const Json*, int> known_;
};

}  // namespace

ToolSet::ToolSet(const Json& tools) {
  for (const reply::Tool& tool : reply::read_tools(tools)) {
    Parameters& parameters = tools_[std::string(tool.name)];
    if (!tool.parameters) continue;
    SchemaTypes types(*tool.parameters);
    const Json* properties = types.properties();
    if (!properties) continue;
    for (const auto& [name, schema] : properties->items()) {
      parameters.emplace(name, static_cast<ValueTypes>(types.of(schema)));
    }
  }
}

ValueTypes ToolSet::types_of(std::string_view tool, std::string_view parameter) const {
  const auto parameters = tools_.find(tool);
  if (parameters == tools_.end()) return kAnyType;
  const auto found = parameters->second.find(parameter);
  return found == parameters->second.end() ? kAnyType : found->second;
}

}  // namespace plimsoll
