#pragma once

#include <span>
#include <string>
#include <vector>

#include "image/pipeline/stages.h"

namespace plimsoll::dali {

using Extents = std::vector<int64_t>;

// The result of an operator for one sample, as a pass that has not run. Operators add to the pass
// where they can, which is all there is to fusing them.
struct Value {
  Pass pass;
  ElementType type = ElementType::kUint8;
  std::vector<int> axes;  // of the pass, for each of the tensor's dimensions
  std::string layout;     // a letter for each dimension, or none

  int rank() const { return static_cast<int>(axes.size()); }
  Extents extents() const;

  // Along kY or kX.
  void keep_range(int axis, int64_t start, int64_t count);
  void flip(int axis);

  void cast(ElementType to);
  void add_step(ElementStep::Kind kind, ElementType result, const Grid& operand);
  // Dimension d becomes what dimension order[d] was.
  void permute(std::span<const int> order);
};

// Throws if the tensor is too large for any machine, so that no size in bytes can overflow.
int64_t element_count(std::span<const int64_t> extents);

// "[224, 224, 3]".
std::string describe(std::span<const int64_t> extents);

Extents row_major_strides(std::span<const int64_t> extents);

// Throws unless it has a different letter for each dimension.
void check_layout(std::string_view layout, size_t rank);

// Where a sample's input starts.
Grid grid_of(const TensorView& input);

// A pass that reads `grid` as it is.
Pass pass_over(const Grid& grid, Triple extents);

// The tensor that starts at `start`, row-major unless there are strides. Throws if it has too many
// dimensions.
Value tensor_at(Grid start, ElementType type, const Extents& extents, std::string layout = {},
                Extents strides = {});

}  // namespace plimsoll::dali
