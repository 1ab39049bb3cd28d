#include "image/pipeline/operator.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"

namespace plimsoll::dali {
namespace {

void check_bounds(std::string_view name, std::span<const double> numbers, const Bounds& bounds) {
  if (std::ssize(numbers) < bounds.fewest_numbers || std::ssize(numbers) > bounds.most_numbers) {
    const bool has_too_few = std::ssize(numbers) < bounds.fewest_numbers;
    fail_input("`{}` has {} numbers, and must have at {} {}", name, numbers.size(),
               has_too_few ? "least" : "most",
               has_too_few ? bounds.fewest_numbers : bounds.most_numbers);
  }
  for (const double number : numbers) {
    if (number >= bounds.least && number <= bounds.most) continue;
    fail_input("`{}` is {:g}, and must be from {:g} to {:g}", name, number, bounds.least,
               bounds.most);
  }
}

}  // namespace

const Value& Sample::value(const Parameter& parameter) const {
  return parameter.fixed ? *parameter.fixed : values[parameter.node];
}

std::span<const double> Sample::numbers(const Parameter& parameter) const {
  const std::span<const double> numbers = plan.numbers(value(parameter));
  if (!parameter.fixed) check_bounds(parameter.name, numbers, parameter.bounds);
  return numbers;
}

double Sample::number(const std::optional<Parameter>& parameter, double fallback) const {
  return parameter ? numbers(*parameter)[0] : fallback;
}

Call::Call(const Node& node, std::span<const Operator> earlier, std::vector<double>& constants,
           const PipelineOptions& options)
    : node_(node), earlier_(earlier), constants_(constants), options_(options) {
  choice("device", {"cpu", "gpu", "mixed"});
  accept({"bytes_per_sample_hint", "preserve", "preserve_name", "seed"});
  // Older files repeat the pipeline's settings in each operator.
  accept({"batch_size", "max_batch_size", "num_threads", "device_id", "checkpointing",
          "default_cuda_stream_priority", "cpu_prefetch_queue_depth", "gpu_prefetch_queue_depth"});
}

int Call::earlier_inputs() const {
  return static_cast<int>(
      std::ranges::count_if(earlier_, [](const Operator& each) { return each.input.has_value(); }));
}

void Call::expect_inputs(size_t count) const {
  if (node_.inputs.size() != count) {
    fail_input("it has {} inputs, and takes {}", node_.inputs.size(), count);
  }
}

std::pair<Operator, int> Call::like_input() const {
  expect_inputs(1);
  const int input = node_.inputs[0];
  return {Operator{earlier_[input].type, earlier_[input].rank}, input};
}

bool Call::has(std::string_view name) const {
  return std::ranges::count(node_.arguments, name, &Argument::name) > 0;
}

const Argument* Call::read(std::string_view name) {
  known_names_.push_back(name);
  const auto found = std::ranges::find(node_.arguments, name, &Argument::name);
  return found == node_.arguments.end() ? nullptr : &*found;
}

std::optional<std::vector<double>> Call::numbers(std::string_view name, Bounds bounds) {
  const Argument* const argument = read(name);
  if (argument == nullptr) return std::nullopt;
  if (!argument->texts.empty()) {
    fail_input("`{}` must be made of numbers, and has {:.60}", name, argument->texts[0]);
  }
  std::span<const double> numbers = argument->numbers;
  if (argument->node) {
    const std::optional<Value>& constant = earlier_[*argument->node].constant;
    if (!constant) fail_input("`{}` must be the same for every sample", name);
    numbers = constants_of(*constant);
  }
  check_bounds(name, numbers, bounds);
  return std::vector(numbers.begin(), numbers.end());
}

double Call::number(std::string_view name, double fallback, Bounds bounds) {
  const auto given = numbers(name, bounds);
  return given ? given->front() : fallback;
}

std::optional<std::string> Call::text(std::string_view name) {
  const Argument* const argument = read(name);
  if (argument == nullptr) return std::nullopt;
  if (argument->texts.size() != 1) fail_input("`{}` must be a string", name);
  return argument->texts[0];
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string chosen = text(name).value_or(std::string(*choices.begin()));
  if (std::ranges::count(choices, chosen) > 0) return chosen;
  std::string listed;
  for (const std::string_view each : choices) {
    listed += fmt::format("{}\"{}\"", listed.empty() ? "" : ", ", each);
  }
  fail_input("{}=\"{:.60}\" is not supported; the choices are {}", name, chosen, listed);
}

std::optional<ElementType> Call::type(std::string_view name) {
  return type_of_code(number(name, -1));
}

std::optional<Parameter> Call::parameter(std::string_view name, Bounds bounds) {
  const Argument* const argument = read(name);
  if (argument == nullptr) return std::nullopt;
  Parameter parameter{std::string(name), bounds};
  if (argument->node && !earlier_[*argument->node].constant) {
    parameter.node = *argument->node;
    return parameter;
  }
  const std::vector<double> given = numbers(name, bounds).value_or(std::vector<double>{});
  const Extents extents = given.size() == 1 ? Extents{} : Extents{std::ssize(given)};
  parameter.fixed = argument->node
                        ? earlier_[*argument->node].constant
                        : tensor_at(add_constants(given), ElementType::kFloat32, extents);
  return parameter;
}

void Call::accept(std::initializer_list<std::string_view> names) {
  known_names_.insert(known_names_.end(), names);
}

void Call::refuse_unread() const {
  for (const Argument& argument : node_.arguments) {
    if (argument.name.starts_with('_') || std::ranges::count(known_names_, argument.name) > 0) {
      continue;
    }
    const auto meant = near_miss(argument.name, known_names_);
    fail_input("the argument `{}` is not supported{}", argument.name,
               meant ? fmt::format("; did you mean `{}`?", *meant) : "");
  }
}

Grid Call::add_constants(std::span<const double> numbers) {
  if (std::ssize(constants_) + std::ssize(numbers) > kMostConstants) {
    fail_input("the pipeline's constants have more than {} elements", kMostConstants);
  }
  const Grid start{.first = std::ssize(constants_)};
  constants_.insert(constants_.end(), numbers.begin(), numbers.end());
  return start;
}

std::span<const double> Call::constants_of(const Value& constant) const {
  return Plan(constants_).numbers(constant);
}

std::optional<ElementType> type_of_code(double code) {
  if (code == -1) return std::nullopt;
  // DALI's order is ours, except that BOOL comes last.
  constexpr int kTypes = static_cast<int>(ElementType::kFloat64) + 1;
  for (int known = 0; known < kTypes; ++known) {
    if (code == known) return static_cast<ElementType>((known + 1) % kTypes);
  }
  fail_input("the data type {:g} is not supported; only numbers and booleans are", code);
}

std::array<int, 2> find_sides(Plan& plan, Value& image) {
  if (image.layout.empty() && image.rank() >= 2) image.layout = image.rank() == 2 ? "HW" : "HWC";
  const size_t height = image.layout.find('H');
  const size_t width = image.layout.find('W');
  if (std::max(height, width) == std::string::npos || image.layout.find('D') != std::string::npos) {
    fail_input("it takes an image, such as HWC or CHW, and gets {} dimensions in the layout \"{}\"",
               image.rank(), image.layout);
  }
  if (image.axes[height] == kChannel || image.axes[width] == kChannel) {
    const Grid grid = plan.address(image);
    Extents strides;
    for (const int axis : image.axes) strides.push_back(grid.strides[axis]);
    image = tensor_at(grid, image.type, image.extents(), image.layout, strides);
  }
  return {image.axes[height], image.axes[width]};
}

}  // namespace plimsoll::dali
