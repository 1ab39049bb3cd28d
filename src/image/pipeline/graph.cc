// Reads the few messages of protobuf's wire format that a serialized pipeline has.

#include "image/pipeline/graph.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <map>

#include "base/error.h"

namespace plimsoll::dali {
namespace {

constexpr size_t kMostNodes = 4096;
constexpr size_t kMostNodeFields = 256;

[[noreturn]] void fail_damaged(std::string_view detail) {
  fail_input("the serialized pipeline is damaged: {}", detail);
}

std::string_view take(std::string_view& rest, uint64_t bytes) {
  if (bytes > rest.size()) fail_damaged("it ends in the middle of a field");
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged("a number is too long");
}

struct Field {
  uint64_t number = 0;
  std::string_view bytes;  // of its value, or of several that are packed

  int64_t integer() const {
    std::string_view rest = bytes;
    return static_cast<int64_t>(take_varint(rest));
  }

  // Names end up in messages, which must be UTF-8.
  std::string text() const {
    std::string printable(bytes);
    std::ranges::replace_if(
        printable, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
    return printable;
  }
};

Field take_field(std::string_view& rest) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  const uint64_t key = take_varint(rest);
  const uint64_t number = key >> 3;
  if (number == 0) fail_damaged("a field has no number");
  switch (key & 7) {
    case kVarint: {
      const std::string_view start = rest;
      take_varint(rest);
      return {number, start.substr(0, start.size() - rest.size())};
    }
    case kFixed64:
      return {number, take(rest, 8)};
    case kDelimited:
      return {number, take(rest, take_varint(rest))};
    case kFixed32:
      return {number, take(rest, 4)};
    default:
      fail_damaged("a field is of no known kind");
  }
}

// A list holds an Argument for each of its elements.
void read_argument(std::string_view message, bool is_element, Argument& argument) {
  enum : uint8_t { kName = 1, kFloats = 3, kIntegers, kTexts, kBooleans, kElements };
  while (!message.empty()) {
    const Field field = take_field(message);
    std::string_view packed = field.bytes;
    if (field.number == kName && !is_element) argument.name = field.text();
    if (field.number == kTexts) argument.texts.push_back(field.text());
    if (field.number == kElements) {
      if (is_element) fail_damaged("an argument is a list of lists");
      read_argument(field.bytes, true, argument);
    }
    while (field.number == kFloats && !packed.empty()) {
      float value = 0;
      std::memcpy(&value, take(packed, sizeof(value)).data(), sizeof(value));
      argument.numbers.push_back(value);
    }
    while ((field.number == kIntegers || field.number == kBooleans) && !packed.empty()) {
      argument.numbers.push_back(static_cast<double>(static_cast<int64_t>(take_varint(packed))));
    }
  }
}

struct Edge {
  std::string name;
  std::string argument;  // that it feeds, if it is no ordinary input
  int64_t type_code = -1;
  int64_t rank = -1;
};

Edge read_edge(std::string_view message) {
  enum : uint8_t { kName = 1, kArgument = 4, kType, kRank };
  Edge edge;
  while (!message.empty()) {
    const Field field = take_field(message);
    if (field.number == kName) edge.name = field.text();
    if (field.number == kArgument) edge.argument = field.text();
    if (field.number == kType) edge.type_code = field.integer();
    if (field.number == kRank) edge.rank = field.integer();
  }
  return edge;
}

// "decoders__ImageCrop" becomes "decoders.image_crop".
std::string python_name(std::string_view schema) {
  std::string name;
  for (size_t at = schema.starts_with('_') ? 1 : 0; at < schema.size(); ++at) {
    if (schema.substr(at).starts_with("__")) {
      name += '.';
      ++at;
      continue;
    }
    if (std::isupper(schema[at]) != 0 && at > 0 && std::islower(schema[at - 1]) != 0) name += '_';
    name += static_cast<char>(std::tolower(schema[at]));
  }
  return name;
}

// The innermost call that is not DALI's own.
void find_origin(Node& node) {
  const auto files = std::ranges::find(node.arguments, "_origin_stack_filename", &Argument::name);
  const auto lines = std::ranges::find(node.arguments, "_origin_stack_lineno", &Argument::name);
  if (files == node.arguments.end() || lines == node.arguments.end()) return;
  for (size_t frame = 0; frame < std::min(files->texts.size(), lines->numbers.size()); ++frame) {
    const double line = lines->numbers[frame];
    if (files->texts[frame].find("/nvidia/dali/") == std::string::npos && line > 0 && line < 1e9) {
      node.file = files->texts[frame];
      node.line = static_cast<int64_t>(line);
    }
  }
}

class GraphReader {
 public:
  Graph read(std::string_view message) {
    enum : uint8_t { kBatchSize = 2, kOperator = 5, kExternalInput, kOutput };
    std::vector<std::string_view> operators;
    std::vector<Edge> outputs;
    while (!message.empty()) {
      const Field field = take_field(message);
      if (field.number == kBatchSize) {
        graph_.batch_size = static_cast<int>(std::clamp<int64_t>(field.integer(), 0, 1 << 30));
      }
      if (field.number == kOperator) operators.push_back(field.bytes);
      if (field.number == kOutput) outputs.push_back(read_edge(field.bytes));
      if (field.number == kExternalInput) {
        producers_[field.text()] = static_cast<int>(graph_.nodes.size());
        graph_.nodes.push_back({.operation = "external_source", .name = field.text()});
      }
      if (graph_.nodes.size() + operators.size() + outputs.size() > kMostNodes) {
        fail_input("the pipeline has more than {} operators and outputs", kMostNodes);
      }
    }
    for (const std::string_view each : operators) read_node(each);
    if (outputs.empty()) fail_damaged("it has no outputs");
    for (const Edge& edge : outputs) {
      graph_.outputs.push_back({edge.name, producer_of(edge), edge.type_code, edge.rank});
    }
    return std::move(graph_);
  }

 private:
  int producer_of(const Edge& edge) const {
    const auto found = producers_.find(edge.name);
    if (found == producers_.end()) fail_damaged(fmt::format("nothing makes `{}`", edge.name));
    return found->second;
  }

  void read_node(std::string_view message) {
    enum : uint8_t { kSchema = 1, kInput, kOutput, kArgument, kName };
    Node node;
    std::vector<std::string> results;
    for (size_t fields = 0; !message.empty(); ++fields) {
      if (fields == kMostNodeFields) fail_damaged("an operator has too many arguments");
      const Field field = take_field(message);
      if (field.number == kSchema) node.operation = python_name(field.text());
      if (field.number == kName) node.name = field.text();
      if (field.number == kOutput) results.push_back(read_edge(field.bytes).name);
      if (field.number == kArgument) {
        read_argument(field.bytes, false, node.arguments.emplace_back());
      }
      if (field.number != kInput) continue;
      if (const Edge edge = read_edge(field.bytes); edge.argument.empty()) {
        node.inputs.push_back(producer_of(edge));
      } else {
        node.arguments.push_back({.name = edge.argument, .node = producer_of(edge)});
      }
    }
    find_origin(node);
    for (const std::string& result : results) {
      if (!producers_.emplace(result, static_cast<int>(graph_.nodes.size())).second) {
        fail_input("two operators are named `{}`", result);
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

  Graph graph_;
  std::map<std::string, int> producers_;
};

}  // namespace

Graph read_graph(std::string_view serialized) {
  return GraphReader().read(serialized);
}

}  // namespace plimsoll::dali
