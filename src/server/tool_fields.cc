#include "server/tool_fields.h"

#include <set>
#include <utility>

#include "base/json.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

using Choice = ToolOffer::Choice;

const std::string& name_of_tool(const Json& tool) {
  return tool.at("function").at("name").get_ref<const std::string&>();
}

class ToolReader {
 public:
  ToolReader(Fields& fields, Reading& reading) : fields_(fields), reading_(reading) {}

  ToolOffer read() && {
    read_definitions();
    if (!tools_.empty()) offer_.choice = Choice::kAuto;
    Json* choice = fields_.find("tool_choice");
    Json* older_choice = fields_.find("function_call");
    if (choice != nullptr && older_choice != nullptr) {
      refuse_field("function_call", "cannot be used with 'tool_choice', which replaces it");
    }
    if (choice != nullptr) read_choice(*choice, "tool_choice");
    if (older_choice != nullptr) read_choice(*older_choice, "function_call");
    offer_.allows_parallel_calls =
        fields_.boolean("parallel_tool_calls").value_or(true) && !offer_.is_legacy;
    if (tools_.empty()) {
      offer_.choice = Choice::kNone;
    } else {
      offer_.tools = std::make_shared<const Json>(std::move(tools_));
    }
    return std::move(offer_);
  }

 private:
  void read_definitions() {
    Json* tools = fields_.find_array("tools");
    Json* functions = fields_.find_array("functions");
    offer_.is_legacy = functions != nullptr && !functions->empty();
    if (offer_.is_legacy && tools != nullptr && !tools->empty()) {
      refuse_field("functions", "cannot be used with 'tools', which replaces it");
    }
    Json* given = offer_.is_legacy ? functions : tools;
    if (given == nullptr) return;
    constexpr int64_t kToolBytes = 512;
    reading_.charge(kToolBytes * static_cast<int64_t>(given->size()), offer_.field());
    tools_.reserve(given->size());
    for (Json& item : *given) {
      const std::string path = fmt::format("{}[{}]", offer_.field(), tools_.size());
      if (offer_.is_legacy) {
        add_function(item, path);
        continue;
      }
      Fields tool(item, path);
      tool.one_of("type", {"function"});
      add_function(tool.require("function"), tool.path_of("function"));
      tool.accept("cache_control");
      tool.finish(reading_.ignored);
    }
  }

  void add_function(Json& function, std::string path) {
    Fields fields(function, std::move(path));
    const std::string& name = fields.require_text("name");
    if (!names_.insert(name).second) {
      refuse_field(fields.path_of("name"), fmt::format("is '{:.80}', as an earlier one is", name));
    }
    if (fields.find("description") != nullptr) fields.require_text("description");
    if (const Json* schema = fields.find("parameters"); schema != nullptr && !schema->is_object()) {
      refuse_type(*schema, fields.path_of("parameters"), "an object");
    }
    fields.boolean("strict");
    fields.finish(reading_.ignored);

    Json::object_t tool;
    tool.reserve(2);
    tool.emplace_back("type", "function");
    tool.emplace_back("function", std::move(function));
    tools_.emplace_back(std::move(tool));
  }

  void read_choice(Json& value, const char* field) {
    if (value.is_string()) {
      const std::string mode = fields_.require_one_of(field, {"none", "auto", "required"});
      offer_.choice = mode == "none" ? Choice::kNone : choice_of(mode);
    } else if (!value.is_object()) {
      refuse_type(value, field, "a string or an object");
    } else if (std::string_view(field) == "function_call") {
      name_one(read_function_name(value, field));
    } else {
      read_choice_object(value);
    }
    if (offer_.choice == Choice::kRequired && tools_.empty()) {
      refuse_field(field, "requires a call, but there is no tool to call");
    }
  }

  void read_choice_object(Json& object) {
    Fields fields(object, "tool_choice");
    if (fields.one_of("type", {"function", "allowed_tools"}) == "allowed_tools") {
      keep_allowed(fields.require("allowed_tools"));
    } else {
      name_one(read_function_name(fields.require("function"), fields.path_of("function")));
    }
    fields.finish(reading_.ignored);
  }

  // The model is not shown the others.
  void keep_allowed(Json& object) {
    Fields fields(object, "tool_choice.allowed_tools");
    offer_.choice = choice_of(fields.require_one_of("mode", {"auto", "required"}));
    fields.require("tools");
    Json& listed = *fields.find_array("tools");
    std::set<std::string> allowed;
    for (size_t at = 0; at < listed.size(); ++at) {
      Fields tool(listed[at], fmt::format("{}[{}]", fields.path_of("tools"), at));
      allowed.insert(read_function_name(tool.require("function"), tool.path_of("function")));
    }
    fields.finish(reading_.ignored);
    names_.clear();
    std::erase_if(tools_, [&](const Json& tool) { return !allowed.contains(name_of_tool(tool)); });
  }

  // Clients may repeat the whole definition here.
  std::string read_function_name(Json& function, std::string path) const {
    Fields fields(function, std::move(path));
    const std::string& name = fields.require_text("name");
    if (!names_.contains(name)) {
      refuse_field(fields.path_of("name"),
                   fmt::format("is '{:.80}', which is not in '{}'", name, offer_.field()));
    }
    return name;
  }

  void name_one(std::string name) {
    offer_.choice = Choice::kNamed;
    offer_.name = std::move(name);
  }

  static Choice choice_of(std::string_view mode) {
    return mode == "auto" ? Choice::kAuto : Choice::kRequired;
  }

  Fields& fields_;
  Reading& reading_;
  ToolOffer offer_;
  Json::array_t tools_;
  std::set<std::string_view> names_;  // in `tools_`
};

}  // namespace

ToolOffer read_tools(Fields& fields, Reading& reading) {
  return ToolReader(fields, reading).read();
}

}  // namespace plimsoll
