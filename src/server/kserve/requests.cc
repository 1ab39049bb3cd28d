#include "server/kserve/requests.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "base/byte_size.h"
#include "base/json.h"
#include "server/common/ignored_fields.h"
#include "server/kserve/json_tensor.h"
#include "server/repository/signature.h"

namespace plimsoll::kserve {
namespace {

constexpr size_t kMostIdBytes = kKiB;
constexpr int64_t kMostPlainJsonBytes = kMiB;  // apart from the tensors

// An object's members, each taken once. What is left over has no effect.
class Members {
 public:
  Members(Json object, std::string path) : object_(std::move(object)), path_(std::move(path)) {}

  bool has(const char* key) const { return object_.contains(key); }

  std::optional<std::string> text(const char* key) {
    const Json value = take(key, &Json::is_string, "a string");
    return value.is_null() ? std::nullopt : std::optional(value.get<std::string>());
  }

  std::string required_text(const char* key) {
    std::optional<std::string> value = text(key);
    if (!value) refuse(key, "is missing");
    return std::move(*value);
  }

  bool flag(const char* key, bool fallback) {
    const Json value = take(key, &Json::is_boolean, "true or false");
    return value.is_null() ? fallback : value.get<bool>();
  }

  std::optional<int64_t> count(const char* key) {
    const Json value = take(key, &Json::is_number_unsigned, "a whole number, 0 or more");
    if (value.is_null()) return std::nullopt;
    return std::min<uint64_t>(value.get<uint64_t>(), std::numeric_limits<int64_t>::max());
  }

  // Null if it is missing.
  Json array(const char* key) { return take(key, &Json::is_array, "an array"); }

  std::vector<Members> objects(const char* key) {
    std::vector<Members> found;
    for (Json& element : array(key)) {
      if (!element.is_object()) refuse(key, "must hold only objects");
      found.emplace_back(std::move(element), fmt::format("{}{}[{}].", path_, key, found.size()));
    }
    return found;
  }

  Members parameters() {
    Json value = take("parameters", &Json::is_object, "an object");
    return {value.is_null() ? Json::object() : std::move(value), path_ + "parameters."};
  }

  std::vector<std::string> left_over() const {
    std::vector<std::string> names;
    for (const auto& member : object_.items()) names.push_back(path_ + member.key());
    return names;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const {
    fail_input("'{}{}' {}", path_, key, problem);
  }

 private:
  Json take(const char* key, bool (Json::*has_type)() const noexcept, std::string_view type) {
    const auto member = object_.find(key);
    if (member == object_.end()) return nullptr;
    Json value = std::move(*member);
    object_.erase(member);
    if (!value.is_null() && !(value.*has_type)()) refuse(key, fmt::format("must be {}", type));
    return value;
  }

  Json object_;
  std::string path_;
};

class InferReader {
 public:
  InferReader(RequestBody& body, int64_t json_bytes)
      : body_(body),
        json_(body.bytes().substr(0, json_bytes)),
        binary_(body.bytes().substr(json_bytes)),
        arrays_(find_data_arrays(json_)) {}

  void read(InferCall& call) {
    Members top(body_.parse_object(json_without_data()), "");
    call.style.id = top.text("id").value_or("");
    if (call.style.id.size() > kMostIdBytes) {
      top.refuse("id", fmt::format("may have at most {} bytes", kMostIdBytes));
    }
    Members parameters = top.parameters();
    call.style.is_binary_by_default = parameters.flag("binary_data_output", false);
    call.request.timeout_us = parameters.count("timeout").value_or(0);
    if (!top.has("inputs")) top.refuse("inputs", "is missing");
    for (Members& input : top.objects("inputs")) {
      call.request.inputs.push_back(read_input(input, call.request.inputs.size()));
    }
    if (!binary_.empty()) {
      fail_input("unexpected additional input data for model '{:.100}': {} bytes follow the inputs",
                 call.request.model.name, binary_.size());
    }
    for (Members& output : top.objects("outputs")) read_output(output, call);
    ignore(parameters);
    ignore(top);
    call.style.ignored_fields = ignored_.list();
  }

 private:
  // The request with each tensor's array emptied.
  std::string_view json_without_data() {
    constexpr std::string_view kEmpty = "[]";
    int64_t bytes = std::ssize(json_);
    for (const auto& [index, array] : arrays_) bytes -= std::ssize(array) - std::ssize(kEmpty);
    if (bytes > kMostPlainJsonBytes) {
      fail_input(
          "apart from tensors, the request has {} bytes of JSON, and may have {}; binary tensors "
          "need the header {}",
          bytes, kMostPlainJsonBytes, kJsonLengthHeader);
    }
    if (arrays_.empty()) return json_;
    const std::span<char> text = body_.allocate(bytes, "the request's JSON");
    char* out = text.data();
    const char* from = json_.data();
    for (const auto& [index, array] : arrays_) {
      out = std::ranges::copy(kEmpty, std::copy(from, array.data(), out)).out;
      from = array.data() + array.size();
    }
    std::copy(from, json_.data() + json_.size(), out);
    return {text.data(), text.size()};
  }

  InferInput read_input(Members& fields, size_t index) {
    InferInput input{fields.required_text("name"), fields.required_text("datatype")};
    const Json shape = fields.array("shape");
    if (shape.is_null()) fields.refuse("shape", "is missing");
    for (const Json& extent : shape) {
      if (!extent.is_number_unsigned() || extent.get<int64_t>() < 0) {
        fields.refuse("shape", "must hold only whole numbers, 0 or more");
      }
      input.shape.push_back(extent.get<int64_t>());
    }
    Members parameters = fields.parameters();
    refuse_shared_memory(parameters);
    const std::optional<int64_t> binary_bytes = parameters.count("binary_data_size");
    const Json data = fields.array("data");
    if (data.is_null() == !binary_bytes) {
      fail_input("input '{:.100}' must have exactly one of 'data' and 'binary_data_size'",
                 input.name);
    }
    if (binary_bytes) {
      input.bytes = take_binary(input.name, *binary_bytes);
    } else if (data.empty() && arrays_.contains(index)) {
      input.bytes = read_data(input, arrays_.at(index));
    } else {  // its key was spelled with escapes
      input.bytes = read_data(input, dump_json(data));
    }
    ignore(parameters);
    ignore(fields);
    return input;
  }

  std::string_view take_binary(std::string_view name, int64_t bytes) {
    if (bytes > std::ssize(binary_)) {
      fail_input(
          "unexpected size for input '{:.100}', expecting {} additional bytes; the header {} says "
          "where the JSON ends",
          name, bytes - std::ssize(binary_), kJsonLengthHeader);
    }
    return std::exchange(binary_, binary_.substr(bytes)).substr(0, bytes);
  }

  std::string_view read_data(const InferInput& input, std::string_view array) {
    const std::optional<ElementType> type = parse_element_type(input.datatype);
    if (!type) return {};  // the Repository names the type that it wants
    // A shape alone must not take memory.
    const std::optional<int64_t> count = checked_product(input.shape);
    if (!count || *count > std::ssize(array)) {
      fail_input("the 'data' of input '{:.100}' has too few elements for its shape {}", input.name,
                 format_shape(input.shape));
    }
    const std::span<char> bytes = body_.allocate(*count * element_bytes(*type), "an input's data");
    read_json_tensor(array, *type, input.name, bytes);
    return {bytes.data(), bytes.size()};
  }

  void read_output(Members& fields, InferCall& call) {
    call.request.outputs.push_back(fields.required_text("name"));
    Members parameters = fields.parameters();
    refuse_shared_memory(parameters);
    if (parameters.count("classification").value_or(0) > 0) {
      parameters.refuse("classification", "is not supported; ask for the tensor itself");
    }
    call.style.is_binary.push_back(parameters.flag("binary_data", call.style.is_binary_by_default));
    ignore(parameters);
    ignore(fields);
  }

  static void refuse_shared_memory(const Members& parameters) {
    if (!parameters.has("shared_memory_region")) return;
    parameters.refuse("shared_memory_region", "is not supported; use binary tensors in the body");
  }

  void ignore(const Members& members) {
    for (const std::string& name : members.left_over()) ignored_.add(name, "has no effect");
  }

  RequestBody& body_;
  const std::string_view json_;
  std::string_view binary_;  // what no input has taken yet
  const std::map<size_t, std::string_view> arrays_;
  IgnoredFields ignored_{false};
};

// The body is the only input, and its length gives the one size that the config leaves open.
InferInput read_bare_tensor(const ModelMetadata& model, std::string_view bytes) {
  if (model.inputs.size() != 1) {
    fail_input("a body with no JSON is one input, but model '{}' has {}", model.name,
               model.inputs.size());
  }
  const PortMetadata& port = model.inputs.front();
  std::vector<int64_t> shape = port.shape;
  if (std::ranges::count(shape, -1) > 1 && shape.front() == -1) shape.front() = 1;
  if (std::ranges::count(shape, -1) > 1) {
    fail_input("a body with no JSON cannot give the shape of input '{}', which is {}", port.name,
               format_shape(port.shape));
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = std::ssize(bytes) / checked_product(shape, element_bytes(port.type)).value_or(1);
  }
  return {port.name, std::string(element_type_name(port.type)), std::move(shape), bytes};
}

Members read_members(RequestBody& body) {
  if (std::ssize(body.bytes()) > kMostPlainJsonBytes) {
    fail_input("this route takes at most {} bytes, and no files: put those in the repository",
               kMostPlainJsonBytes);
  }
  return {body.bytes().empty() ? Json::object() : body.parse_object(body.bytes()), ""};
}

void refuse_left_over(const Members& members) {
  for (const std::string& name : members.left_over()) {
    if (name.starts_with("parameters.file:")) {
      fail_input(
          "files cannot be uploaded, since loading a pipeline runs it; put them in the repository");
    }
    fail_input("'{:.100}' is not a field of this request", name);
  }
}

}  // namespace

std::optional<int64_t> json_length_of(const http::Request& request) {
  const std::optional<std::string_view> text = request.header("inference-header-content-length");
  if (!text) return std::nullopt;
  int64_t bytes = -1;
  const char* const end = text->data() + text->size();
  if (std::from_chars(text->data(), end, bytes).ptr != end || bytes < 0) {
    fail_input("the header {} is '{:.100}', but it must be a number of bytes", kJsonLengthHeader,
               *text);
  }
  return bytes;
}

InferCall read_infer(const Repository& repository, ModelId model, std::shared_ptr<RequestBody> body,
                     std::optional<int64_t> json_bytes) {
  InferCall call{.request = {.model = std::move(model)}};
  const int64_t body_bytes = std::ssize(body->bytes());
  if (json_bytes > body_bytes) {
    fail_input("the header {} is {}, but the body has only {} bytes", kJsonLengthHeader,
               *json_bytes, body_bytes);
  }
  if (json_bytes == 0) {
    call.request.inputs = {
        read_bare_tensor(repository.metadata(call.request.model), body->bytes())};
    call.style.is_binary_by_default = true;
  } else {
    InferReader(*body, json_bytes.value_or(body_bytes)).read(call);
  }
  call.request.input_owner = std::move(body);
  return call;
}

bool read_index(RequestBody& body) {
  Members fields = read_members(body);
  const bool only_ready = fields.flag("ready", false);
  refuse_left_over(fields);
  return only_ready;
}

std::optional<std::string> read_load(RequestBody& body) {
  Members fields = read_members(body);
  Members parameters = fields.parameters();
  std::optional<std::string> config = parameters.text("config");
  refuse_left_over(parameters);
  refuse_left_over(fields);
  return config;
}

void read_unload(RequestBody& body) {
  Members fields = read_members(body);
  Members parameters = fields.parameters();
  parameters.flag("unload_dependents", false);  // without ensembles, a model has none
  refuse_left_over(parameters);
  refuse_left_over(fields);
}

}  // namespace plimsoll::kserve
