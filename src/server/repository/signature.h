#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/repository/repository.h"

namespace plimsoll {

struct Port {
  std::string name;
  ElementType type = ElementType::kUint8;
  std::vector<int64_t> dims;           // of one sample, as clients see it; -1 is any size
  std::vector<int64_t> pipeline_dims;  // the same, unless the config reshapes it
};

// What a model takes and gives.
struct Signature {
  std::string model_name;
  std::vector<Port> inputs;  // in the pipeline's order, as are the outputs
  std::vector<Port> outputs;
  bool has_sample_axis = true;  // otherwise a request is one sample
  int64_t sample_axis_dim = -1;
  int most_samples = 1;

  // With the axis of samples, if there is one.
  std::vector<int64_t> full_dims(const Port& port) const;
  // Of one sample, as far as the dims fix them.
  int64_t fixed_output_bytes() const;

  // These throw kInvalidInput in Triton's words.
  std::vector<TensorView> bind_inputs(std::span<const InferInput> given) const;
  std::vector<int> find_outputs(std::span<const std::string> names) const;

  // Gives an output of the pipeline the shape that clients see. False if that differs from its
  // dims. Throws if the config's reshape cannot be applied.
  bool present_output(int index, TensorShape& shape) const;
};

// Nothing if an extent is negative or the product overflows.
std::optional<int64_t> checked_product(std::span<const int64_t> extents, int64_t factor = 1);

// "[2,-1]".
std::string format_shape(std::span<const int64_t> extents);

// The reverse of element_type_name().
std::optional<ElementType> parse_element_type(std::string_view name);

}  // namespace plimsoll
