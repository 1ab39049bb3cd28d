#include "image/pipeline/value.h"

#include <algorithm>

#include "base/error.h"

namespace plimsoll::dali {
namespace {

constexpr int64_t kMostExtent = int64_t{1} << 30;
constexpr int64_t kMostElements = int64_t{1} << 40;

// Height and width must lie along the axes that can be resampled.
std::vector<int> axes_for(size_t rank, std::string_view layout) {
  if (rank == 0) return {};
  if (rank == 1) return {kX};
  std::vector<int> axes = {kY, kX};
  if (rank == kAxes) {
    const size_t channel = std::min(layout.find_last_not_of("HW"), rank - 1);
    axes.insert(axes.begin() + static_cast<int>(channel), kChannel);
  }
  return axes;
}

}  // namespace

Extents Value::extents() const {
  Extents result(axes.size());
  std::ranges::transform(axes, result.begin(), [&](int axis) { return pass.extents()[axis]; });
  return result;
}

void Value::keep_range(int axis, int64_t start, int64_t count) {
  PictureAxis& along = pass.axes[axis];
  along.first_centre += along.step * static_cast<double>(start);
  along.count = static_cast<int>(count);
  for (Step& step : pass.steps) step.operand.first += start * step.operand.strides[axis];
}

void Value::flip(int axis) {
  PictureAxis& along = pass.axes[axis];
  keep_range(axis, std::max(along.count - 1, 0), along.count);
  along.step = -along.step;
  for (Step& step : pass.steps) step.operand.strides[axis] = -step.operand.strides[axis];
}

void Value::cast(ElementType to) {
  const bool changes_nothing = to == type || (type == ElementType::kUint8 &&
                                              to != ElementType::kInt8 && to != ElementType::kBool);
  if (!changes_nothing) add_step(ElementStep::Kind::kCast, to, {});
  type = to;
}

void Value::add_step(ElementStep::Kind kind, ElementType result, const Grid& operand) {
  pass.steps.push_back({kind, result, operand});
  type = result;
}

void Value::permute(std::span<const int> order) {
  const std::vector<int> old_axes = axes;
  const std::string old_layout = layout;
  for (size_t dimension = 0; dimension < order.size(); ++dimension) {
    axes[dimension] = old_axes[order[dimension]];
    if (!layout.empty()) layout[dimension] = old_layout[order[dimension]];
  }
}

int64_t element_count(std::span<const int64_t> extents) {
  int64_t bound = 1;
  for (const int64_t extent : extents) {
    if (extent < 0 || extent > kMostExtent || extent > kMostElements / bound) {
      fail_input("a tensor of shape {} is too large", describe(extents));
    }
    bound *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(extents, 0) > 0 ? 0 : bound;
}

std::string describe(std::span<const int64_t> extents) {
  std::string text;
  for (const int64_t extent : extents)
    text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return fmt::format("[{}]", text);
}

Extents row_major_strides(std::span<const int64_t> extents) {
  element_count(extents);
  Extents strides(extents.size());
  int64_t stride = 1;
  for (size_t dimension = extents.size(); dimension-- > 0;) {
    strides[dimension] = stride;
    stride *= extents[dimension];
  }
  return strides;
}

void check_layout(std::string_view layout, size_t rank) {
  const auto repeats = [&](char letter) { return std::ranges::count(layout, letter) > 1; };
  if (layout.size() != rank || std::ranges::any_of(layout, repeats)) {
    fail_input("the layout \"{:.60}\" must have a letter of its own for each of {} dimensions",
               layout, rank);
  }
}

Grid grid_of(const TensorView& input) {
  return {.space = Grid::Space::kMemory,
          .type = input.shape.type,
          .memory = reinterpret_cast<const std::byte*>(input.bytes.data())};
}

Pass pass_over(const Grid& grid, Triple extents) {
  element_count(extents);
  Pass pass{.source = grid, .channels = static_cast<int>(extents[kChannel])};
  for (const int axis : {kY, kX}) {
    pass.axes[axis].count = static_cast<int>(extents[axis]);
    pass.axes[axis].last_source = pass.axes[axis].count - 1;
  }
  return pass;
}

Value tensor_at(Grid start, ElementType type, const Extents& extents, std::string layout,
                Extents strides) {
  if (extents.size() > kAxes) {
    fail_input("a tensor has {} dimensions, and operators support at most {}", extents.size(),
               kAxes);
  }
  if (!layout.empty()) check_layout(layout, extents.size());
  if (strides.empty()) strides = row_major_strides(extents);
  std::vector<int> axes = axes_for(extents.size(), layout);
  Triple along = {1, 1, 1};
  start.strides = {};
  for (size_t dimension = 0; dimension < axes.size(); ++dimension) {
    along[axes[dimension]] = extents[dimension];
    start.strides[axes[dimension]] = strides[dimension];
  }
  return {pass_over(start, along), type, std::move(axes), std::move(layout)};
}

}  // namespace plimsoll::dali
