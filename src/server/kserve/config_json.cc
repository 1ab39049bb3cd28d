#include <model_config.pb.h>

#include <cmath>

#include "server/common/json_text.h"
#include "server/kserve/reports.h"

namespace plimsoll::kserve {
namespace {

using Field = google::protobuf::FieldDescriptor;
using Proto = google::protobuf::Message;

constexpr int kSingle = -1;

std::string message_json(const Proto& message);

std::string real_json(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

std::string value_json(const Proto& message, const Field* field, int index) {
  using Reflection = google::protobuf::Reflection;
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto single, auto repeated) {
    return index == kSingle ? (reflection.*single)(message, field)
                            : (reflection.*repeated)(message, field, index);
  };
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return std::to_string(get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32));
    case Field::CPPTYPE_INT64:
      return std::to_string(get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64));
    case Field::CPPTYPE_UINT32:
      return std::to_string(get(&Reflection::GetUInt32, &Reflection::GetRepeatedUInt32));
    case Field::CPPTYPE_UINT64:
      return std::to_string(get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64));
    case Field::CPPTYPE_DOUBLE:
      return real_json(get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
    case Field::CPPTYPE_FLOAT:
      return real_json(get(&Reflection::GetFloat, &Reflection::GetRepeatedFloat));
    case Field::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool) ? "true" : "false";
    case Field::CPPTYPE_ENUM:
      return json_string(get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum)->name());
    case Field::CPPTYPE_STRING:
      return json_string(get(&Reflection::GetString, &Reflection::GetRepeatedString));
    case Field::CPPTYPE_MESSAGE:
      break;
  }
  return message_json(index == kSingle ? reflection.GetMessage(message, field)
                                       : reflection.GetRepeatedMessage(message, field, index));
}

std::string map_entry_json(const Proto& entry) {
  const std::string key = value_json(entry, entry.GetDescriptor()->map_key(), kSingle);
  return (key.starts_with('"') ? key : json_string(key)) + ":" +
         value_json(entry, entry.GetDescriptor()->map_value(), kSingle);
}

std::string field_json(const Proto& message, const Field* field) {
  if (!field->is_repeated()) return value_json(message, field, kSingle);
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::string text;
  for (int at = 0; at < reflection.FieldSize(message, field); ++at) {
    append_separator(at, text);
    text += field->is_map() ? map_entry_json(reflection.GetRepeatedMessage(message, field, at))
                            : value_json(message, field, at);
  }
  return field->is_map() ? "{" + text + "}" : "[" + text + "]";
}

// Defaults are written out, but not a message that is absent: clients take its key to mean that it
// is in force.
std::string message_json(const Proto& message) {
  std::string text;
  for (int at = 0; at < message.GetDescriptor()->field_count(); ++at) {
    const Field* const field = message.GetDescriptor()->field(at);
    if (field->has_presence() && !message.GetReflection()->HasField(message, field)) continue;
    append_separator(text.size(), text);
    text += json_string(field->name()) + ":" + field_json(message, field);
  }
  return "{" + text + "}";
}

}  // namespace

std::string config_json(const inference::ModelConfig& config) {
  return message_json(config);
}

}  // namespace plimsoll::kserve
