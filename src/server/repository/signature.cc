#include "server/repository/signature.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace plimsoll {
namespace {

bool matches(std::span<const int64_t> extents, std::span<const int64_t> dims) {
  return std::ranges::equal(extents, dims, [](int64_t extent, int64_t dim) {
    return dim == -1 ? extent >= 0 : extent == dim;
  });
}

// The sizes that `from` leaves open fill those of `to`, in their order.
std::vector<int64_t> reshaped(std::span<const int64_t> extents, std::span<const int64_t> from,
                              std::vector<int64_t> to) {
  auto open = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != -1) continue;
    open = std::find(open, to.end(), -1);
    *open = extents[axis];
  }
  return to;
}

std::string names_of(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports)
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  return names;
}

void check_sample_count(const Signature& model, const InferInput& input) {
  if (input.shape.empty()) {
    fail_input("input '{}' has no shape but model requires batch dimension for '{}'", input.name,
               model.model_name);
  }
  if (input.shape[0] < 1) {
    fail_input("inference request batch-size must be >= 1 for '{}'", model.model_name);
  }
  if (input.shape[0] > model.most_samples) {
    fail_input("inference request batch-size must be <= {} for '{}'", model.most_samples,
               model.model_name);
  }
}

TensorView bind_input(const Signature& model, const Port& port, const InferInput& input) {
  if (input.datatype != element_type_name(port.type)) {
    fail_input("inference input '{}' data-type is '{:.100}', but model '{}' expects '{}'",
               port.name, input.datatype, model.model_name, element_type_name(port.type));
  }
  if (model.has_sample_axis) check_sample_count(model, input);
  if (const std::vector<int64_t> dims = model.full_dims(port); !matches(input.shape, dims)) {
    fail_input("unexpected shape for input '{}' for model '{}'. Expected {}, got {}", port.name,
               model.model_name, format_shape(dims), format_shape(input.shape));
  }
  const std::optional<int64_t> bytes = checked_product(input.shape, element_bytes(port.type));
  if (bytes != std::ssize(input.bytes)) {
    fail_input("input byte size mismatch for input '{}' for model '{}'. Expected {}, got {}",
               port.name, model.model_name, bytes ? std::to_string(*bytes) : "more than 2^63",
               input.bytes.size());
  }
  std::vector<int64_t> extents = reshaped(
      std::span(input.shape).subspan(model.has_sample_axis ? 1 : 0), port.dims, port.pipeline_dims);
  extents.insert(extents.begin(), model.has_sample_axis ? input.shape[0] : 1);
  return {{port.type, std::move(extents)}, input.bytes};
}

}  // namespace

std::vector<int64_t> Signature::full_dims(const Port& port) const {
  std::vector<int64_t> dims = port.dims;
  if (has_sample_axis) dims.insert(dims.begin(), sample_axis_dim);
  return dims;
}

int64_t Signature::fixed_output_bytes() const {
  int64_t bytes = 0;
  for (const Port& port : outputs) {
    bytes += checked_product(port.dims, element_bytes(port.type)).value_or(0);
  }
  return bytes;
}

std::vector<TensorView> Signature::bind_inputs(std::span<const InferInput> given) const {
  for (const InferInput& input : given) {
    if (std::ranges::count(inputs, input.name, &Port::name) > 0) continue;
    fail_input("unexpected inference input '{:.100}' for model '{}', allowed inputs are: {}",
               input.name, model_name, names_of(inputs));
  }
  std::vector<TensorView> tensors;
  for (const Port& port : inputs) {
    const auto count = std::ranges::count(given, port.name, &InferInput::name);
    if (count > 1) fail_input("input '{}' already exists in request", port.name);
    if (count == 0) {
      fail_input("expected {} inputs but got {} inputs for model '{}'; input '{}' is missing",
                 inputs.size(), given.size(), model_name, port.name);
    }
    tensors.push_back(
        bind_input(*this, port, *std::ranges::find(given, port.name, &InferInput::name)));
    if (tensors.back().shape.extents[0] != tensors.front().shape.extents[0]) {
      fail_input("input '{}' batch size does not match other inputs for '{}'", port.name,
                 model_name);
    }
  }
  return tensors;
}

std::vector<int> Signature::find_outputs(std::span<const std::string> names) const {
  std::vector<int> indices;
  for (const std::string& name : names) {
    const auto port = std::ranges::find(outputs, name, &Port::name);
    if (port == outputs.end()) {
      fail_input("unexpected inference output '{:.100}' for model '{}', allowed outputs are: {}",
                 name, model_name, names_of(outputs));
    }
    const auto index = static_cast<int>(port - outputs.begin());
    if (std::ranges::count(indices, index) > 0) fail_input("output '{}' is requested twice", name);
    indices.push_back(index);
  }
  for (int index = 0; names.empty() && index < std::ssize(outputs); ++index) {
    indices.push_back(index);
  }
  return indices;
}

bool Signature::present_output(int index, TensorShape& shape) const {
  const Port& port = outputs[index];
  std::vector<int64_t> extents(shape.extents.begin() + 1, shape.extents.end());
  const bool is_as_declared = matches(extents, port.pipeline_dims);
  if (is_as_declared) {
    extents = reshaped(extents, port.pipeline_dims, port.dims);
  } else if (port.dims != port.pipeline_dims) {
    fail_input("output '{}' of model '{}' has the shape {}, but its config reshapes {}", port.name,
               model_name, format_shape(extents), format_shape(port.pipeline_dims));
  }
  if (has_sample_axis) extents.insert(extents.begin(), shape.extents[0]);
  shape.extents = std::move(extents);
  return is_as_declared;
}

std::optional<int64_t> checked_product(std::span<const int64_t> extents, int64_t factor) {
  // Beside a zero, the other extents must still be safe to multiply.
  bool has_zero = false;
  for (const int64_t extent : extents) {
    has_zero |= extent == 0;
    if (extent < 0 || __builtin_mul_overflow(factor, std::max<int64_t>(extent, 1), &factor)) {
      return std::nullopt;
    }
  }
  return has_zero ? 0 : factor;
}

std::string format_shape(std::span<const int64_t> extents) {
  constexpr size_t kMostShown = 16;
  return fmt::format("[{}{}]", fmt::join(extents.first(std::min(extents.size(), kMostShown)), ","),
                     extents.size() > kMostShown ? ",..." : "");
}

std::optional<ElementType> parse_element_type(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(ElementType::kFloat64); ++number) {
    const auto type = static_cast<ElementType>(number);
    if (element_type_name(type) == name) return type;
  }
  return std::nullopt;
}

}  // namespace plimsoll
