#include "image/pipeline/pipeline.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"
#include "image/pipeline/operator.h"
#include "image/pipeline/trace.h"
#include "image/work_parts.h"

namespace plimsoll {
namespace dali {
namespace {

constexpr int64_t kMostFileBytes = 64 * kMiB;
// They are computed while a sample is prepared, before any memory is set aside for it.
constexpr int64_t kMostArgumentElements = 256;

struct KnownOperator {
  std::string_view name;
  Operator (*make)(Call&);
};

constexpr std::string_view kArithmetic = "arithmetic_generic_op";
constexpr KnownOperator kOperators[] = {{"external_source", make_external_source},
                                        {"decoders.image", make_decoder},
                                        {"image_decoder", make_decoder},
                                        {"experimental.decoders.image", make_decoder},
                                        {"resize", make_resize},
                                        {"crop", make_crop},
                                        {"flip", make_flip},
                                        {"normalize", make_normalize},
                                        {"crop_mirror_normalize", make_crop_mirror_normalize},
                                        {"transpose", make_transpose},
                                        {"cast", make_cast},
                                        {"constant", make_constant},
                                        {kArithmetic, make_arithmetic}};

const KnownOperator& find_operator(std::string_view name) {
  const auto* const found = std::ranges::find(kOperators, name, &KnownOperator::name);
  if (found != std::end(kOperators)) return *found;
  std::string names;
  for (const KnownOperator& known : kOperators) {
    if (known.name != kArithmetic) names += fmt::format("{}, ", known.name);
  }
  fail_input("the operator is not supported; those that are: {}and arithmetic", names);
}

std::vector<int> nodes_read_by(const Node& node) {
  std::vector<int> nodes = node.inputs;
  for (const Argument& argument : node.arguments) {
    if (argument.node) nodes.push_back(*argument.node);
  }
  return nodes;
}

// Runs an operator now. Its result is left to be placed.
std::pair<Value, std::vector<double>> evaluate(const Operator& operation,
                                               std::span<const TensorView> inputs,
                                               std::span<const Value> values,
                                               std::span<const double> constants,
                                               int64_t most_elements) {
  Plan plan(constants);
  Value value = operation.apply({plan, inputs, values});
  plan.add_output(value, ElementType::kFloat64);
  const std::unique_ptr<Recipe> recipe = plan.finish();
  const int64_t count = element_count(value.pass.extents());
  if (count > most_elements || recipe->work_bytes() > 64 * most_elements) {
    fail_input(
        "the shape {} is too large for a constant or an argument, which here has at most {} "
        "elements",
        describe(value.extents()), most_elements);
  }
  std::vector<double> numbers(count);
  std::vector<std::byte> memory(recipe->work_bytes() + image::kWorkAlignmentBytes);
  auto* const work = image::WorkParts(memory.data()).take<std::byte>(recipe->work_bytes());
  auto* const output = reinterpret_cast<std::byte*>(numbers.data());
  recipe->run(std::span(work, recipe->work_bytes()), {&output, 1});
  return {std::move(value), std::move(numbers)};
}

Value placed(const Value& value, const Grid& start) {
  return tensor_at(start, value.type, value.extents(), value.layout);
}

void check_port(const PipelinePort& port, std::string_view role, std::optional<ElementType> type,
                std::optional<int> rank) {
  if (port.type && type && port.type != type) {
    fail_input("the {} `{}` is {}, and the pipeline declares {}", role, port.name,
               element_type_name(*type), element_type_name(*port.type));
  }
  if (port.rank && rank && port.rank != rank) {
    fail_input("the {} `{}` has {} dimensions, and the pipeline declares {}", role, port.name,
               *rank, *port.rank);
  }
}

// The start of a GIF, which is all that preparing reads.
std::string picture_header(ImageSize size) {
  std::string sides;
  for (const int side : {size.width, size.height}) {
    sides += {static_cast<char>(side & 0xff), static_cast<char>(side >> 8)};
  }
  return fmt::format("GIF89a{0}{1}{1}{1},{1}{1}{1}{1}{0}{1}", sides, '\0');
}

class LoadedPipeline final : public Pipeline {
 public:
  LoadedPipeline(const Graph& graph, const std::string& file, bool is_traced,
                 const PipelineOptions& options)
      : options_(options), batch_size_(graph.batch_size) {
    size_t current = 0;
    try {
      for (; current < graph.nodes.size(); ++current) add_node(graph.nodes[current]);
      // Whatever an argument comes from must be known when a sample is prepared.
      while (current-- > 0) mark_sources(graph.nodes[current], current);
      for (const GraphOutput& output : graph.outputs) add_output(output);
      try_pictures(current);
    } catch (const Error& error) {
      if (current >= graph.nodes.size()) fail_input("{}: {}", file, error.what());
      const Node& node = graph.nodes[current];
      const std::string line = fmt::format("{}, line {}", node.file, node.line);
      const std::string made = node.line > 0 ? fmt::format(" (from {})", line) : "";
      fail_input("{}: {}: {}",
                 is_traced ? line : fmt::format("{}, operator `{}`{}", file, node.name, made),
                 uses_[current].title, error.what());
    }
    constants_.shrink_to_fit();
  }

  const std::vector<PipelinePort>& inputs() const override { return inputs_; }
  const std::vector<PipelinePort>& outputs() const override { return outputs_; }
  int declared_batch_size() const override { return batch_size_; }
  bool can_use_gpu() const override { return can_use_gpu_; }
  std::span<const double> constants() const override { return constants_; }

  int64_t held_bytes() const override {
    constexpr int64_t kMostOperatorBytes = 6 * kKiB;
    return std::ssize(constants_) * int64_t{sizeof(double)} +
           (std::ssize(operators_) + std::ssize(outputs_)) * kMostOperatorBytes;
  }

  std::unique_ptr<Recipe> prepare(std::span<const TensorView> sample) const override {
    size_t current = 0;
    try {
      return plan_sample(sample, options_.most_image_pixels, current);
    } catch (const Error& error) {
      if (current >= operators_.size() || operators_[current].decoded_input) throw;
      fail_input("{}: {}", uses_[current].title, error.what());
    }
  }

 private:
  struct Use {
    std::string title;
    bool is_needed = false;  // by an operator other than a decoder, or computed for an output
    bool is_argument = false;
  };

  void add_node(const Node& node) {
    uses_.push_back({node.operation == kArithmetic ? "arithmetic" : "fn." + node.operation});
    const KnownOperator& known = find_operator(node.operation);
    Call call(node, operators_, constants_, options_);
    Operator operation = known.make(call);
    call.refuse_unread();
    if (operation.input) inputs_.push_back({node.name, operation.type, operation.rank});
    if (operation.decoded_input) {
      can_use_gpu_ |= call.text("device") == "mixed";
      // So a config need not say what a file is, and one that says otherwise stops the load.
      PipelinePort& files = inputs_[*operation.decoded_input];
      files.type = ElementType::kUint8;
      files.rank = files.rank.value_or(1);
    }
    const std::vector<int> read = nodes_read_by(node);
    const auto is_constant = [&](int index) { return operators_[index].constant.has_value(); };
    if (operation.apply && !operation.input && std::ranges::all_of(read, is_constant)) {
      std::vector<Value> values(operators_.size());
      for (const int index : read) values[index] = operators_[index].constant.value_or(Value{});
      const auto [value, numbers] = evaluate(operation, {}, values, constants_, kMostConstants);
      operation = {value.type, value.rank(), nullptr, placed(value, call.add_constants(numbers))};
    }
    uses_.back().is_needed = !operation.input;
    operators_.push_back(std::move(operation));
  }

  void mark_sources(const Node& node, size_t index) {
    const Operator& operation = operators_[index];
    if (operation.decoded_input) {
      if (uses_[index].is_argument) fail_input("a picture cannot give an argument its value");
      return;
    }
    if (uses_[index].is_needed && operation.rank > kAxes) {
      fail_input("it has {} dimensions, and operators support at most {}",
                 operation.rank.value_or(0), kAxes);
    }
    for (const int source : nodes_read_by(node)) {
      uses_[source].is_needed = true;
      uses_[source].is_argument |=
          uses_[index].is_argument ||
          std::ranges::count(node.arguments, std::optional(source), &Argument::node) > 0;
    }
  }

  void add_output(const GraphOutput& output) {
    const Operator& operation = operators_[output.node];
    PipelinePort port{output.name, type_of_code(static_cast<double>(output.type_code))};
    if (output.rank >= 0) port.rank = static_cast<int>(output.rank);
    check_port(port, "output", operation.type, operation.rank);
    if (!port.type) port.type = operation.type;
    if (!port.rank) port.rank = operation.rank;
    outputs_.push_back(std::move(port));
    output_nodes_.push_back(output.node);
  }

  // Where every input is a file, two imagined pictures show whether samples can be fused. A fault
  // that is worded the same for both does not depend on the picture, and stops the load.
  void try_pictures(size_t& current) {
    for (int input = 0; input < std::ssize(inputs_); ++input) {
      const auto decoders =
          std::ranges::count(operators_, std::optional(input), &Operator::decoded_input);
      if (decoders == 0 || inputs_[input].rank.value_or(1) != 1) return;
    }
    for (size_t node = 0; node < operators_.size(); ++node) {
      if (operators_[node].input && uses_[node].is_needed) return;
    }
    std::string fault;
    for (const ImageSize size : {ImageSize{4000, 3000}, ImageSize{601, 807}}) {
      const std::string file = picture_header(size);
      const std::vector<TensorView> sample(inputs_.size(),
                                           {{ElementType::kUint8, {std::ssize(file)}}, file});
      try {
        can_use_gpu_ &= plan_sample(sample, 0, current)->fused() != nullptr;
        return;
      } catch (const Error& error) {
        if (fault == error.what()) throw;
        fault = error.what();
      }
    }
  }

  // `current` is left at the node that throws, or past the last.
  std::unique_ptr<Recipe> plan_sample(std::span<const TensorView> inputs, int64_t most_image_pixels,
                                      size_t& current) const {
    PLIMSOLL_CHECK(inputs.size() == inputs_.size());
    current = operators_.size();
    for (size_t index = 0; index < inputs.size(); ++index) {
      const auto& [shape, bytes] = inputs[index];
      check_port(inputs_[index], "input", shape.type, static_cast<int>(shape.extents.size()));
      if (element_count(shape.extents) * element_bytes(shape.type) != std::ssize(bytes)) {
        fail_input("the input `{}` has {} bytes, which is not what {} of {} take",
                   inputs_[index].name, bytes.size(), describe(shape.extents),
                   element_type_name(shape.type));
      }
    }
    Plan plan(constants_);
    std::vector<Value> values(operators_.size());
    const Sample sample{plan, inputs, values, most_image_pixels};
    for (current = 0; current < operators_.size(); ++current) {
      const Operator& operation = operators_[current];
      if (operation.constant) {
        values[current] = *operation.constant;
      } else if (uses_[current].is_argument) {
        auto [value, numbers] =
            evaluate(operation, inputs, values, constants_, kMostArgumentElements);
        values[current] = placed(value, plan.keep(std::move(numbers)));
      } else if (uses_[current].is_needed) {
        values[current] = operation.apply(sample);
      }
    }
    for (const int node : output_nodes_) {
      if (const std::optional<int> input = operators_[node].input) {
        plan.add_output(inputs[*input]);
      } else {
        plan.add_output(values[node], values[node].type);
      }
    }
    std::unique_ptr<Recipe> recipe = plan.finish();
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const TensorShape& shape = recipe->outputs()[index];
      check_port(outputs_[index], "output", shape.type, static_cast<int>(shape.extents.size()));
    }
    return recipe;
  }

  PipelineOptions options_;
  int batch_size_;
  bool can_use_gpu_ = false;
  std::vector<double> constants_;
  std::vector<Operator> operators_;
  std::vector<Use> uses_;
  std::vector<PipelinePort> inputs_;
  std::vector<PipelinePort> outputs_;
  std::vector<int> output_nodes_;
};

}  // namespace
}  // namespace dali

std::shared_ptr<const Pipeline> Pipeline::load(const std::filesystem::path& file,
                                               const PipelineOptions& options) {
  const std::string path = file.string();
  std::error_code unreadable;
  if (std::filesystem::file_size(file, unreadable) > dali::kMostFileBytes && !unreadable) {
    fail_input("{} is larger than {} MiB", path, dali::kMostFileBytes / kMiB);
  }
  std::string text = read_file(file);
  if (text.empty()) fail_input("{} is empty", path);
  // A serialized pipeline starts with a backspace and has zeros, and Python may have neither.
  const bool is_python = text[0] != '\b' && text.find('\0') == std::string::npos;
  if (!is_python && text[0] != '\b' && file.extension() == ".py") {
    fail_input("{} contains a NUL byte; save it as UTF-8", path);
  }
  if (is_python) text = dali::trace_python(file, options.python_time_limit);
  dali::Graph graph;
  try {
    graph = dali::read_graph(text);
  } catch (const Error& error) {
    fail_input("{}: {}", path, error.what());
  }
  return std::make_shared<dali::LoadedPipeline>(graph, path, is_python, options);
}

}  // namespace plimsoll
