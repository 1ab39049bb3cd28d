#include "image/pipeline/plan.h"

#include <algorithm>

#include "base/error.h"

namespace plimsoll::dali {

Value Plan::decode(Picture picture) {
  const Extents extents = {picture.size.height, picture.size.width, picture.channels()};
  const Grid grid = allocate(ElementType::kUint8, {extents[0], extents[1], extents[2]});
  // Other formats are decoded in colour first.
  if (picture.format != ImageFormat::kJpeg) parts_.buffer_bytes.back() = rgb_bytes(picture.size);
  picture.buffer = grid.index;
  parts_.pictures.push_back(picture);
  return tensor_at(grid, ElementType::kUint8, extents, "HWC");
}

Grid Plan::keep(std::vector<double> numbers) {
  const double* const first = parts_.kept.emplace_back(std::move(numbers)).data();
  return {.space = Grid::Space::kMemory, .memory = reinterpret_cast<const std::byte*>(first)};
}

std::span<const double> Plan::numbers(const Value& known) const {
  const Addresses addresses{.constants = parts_.constants.data()};
  return {reinterpret_cast<const double*>(addresses.readable(known.pass.source, {})),
          static_cast<size_t>(element_count(known.pass.extents()))};
}

Grid Plan::allocate(ElementType type, Triple extents) {
  parts_.buffer_bytes.push_back(element_count(extents) * element_bytes(type));
  return {.space = Grid::Space::kBuffer,
          .type = type,
          .index = static_cast<int>(parts_.buffer_bytes.size()) - 1,
          .strides = {extents[kX] * extents[kChannel], extents[kChannel], 1}};
}

Grid Plan::address(const Value& value) {
  const Pass& pass = value.pass;
  if (!pass.steps.empty() || !pass.is_plain()) {
    const Grid grid = allocate(value.type, pass.extents());
    add(Write{pass, grid});
    return grid;
  }
  Grid grid = pass.source;
  for (Picture& picture : parts_.pictures) {
    picture.is_addressed |= grid.space == Grid::Space::kBuffer && grid.index == picture.buffer;
  }
  for (const int axis : {kY, kX}) {
    grid.first += source_index(pass.axes[axis], 0) * grid.strides[axis];
    if (pass.axes[axis].step < 0) grid.strides[axis] = -grid.strides[axis];
  }
  if (pass.reverses_channels) {
    grid.first += (pass.channels - 1) * grid.strides[kChannel];
    grid.strides[kChannel] = -grid.strides[kChannel];
  }
  return grid;
}

Value Plan::settled(const Value& value) {
  return {pass_over(address(value), value.pass.extents()), value.type, value.axes, value.layout};
}

Grid Plan::operand_for(const Value& value, const Value& operand) {
  const Extents wanted = value.extents();
  const Extents given = operand.extents();
  const Grid own = address(operand);
  Grid grid = own;
  grid.strides = {};
  for (int dimension = 0; dimension < operand.rank(); ++dimension) {
    const int matching = dimension + value.rank() - operand.rank();
    if (matching < 0 || (given[dimension] != 1 && given[dimension] != wanted[matching])) {
      fail_input("the shape {} cannot be broadcast to {}", describe(given), describe(wanted));
    }
    if (given[dimension] != 1) {
      grid.strides[value.axes[matching]] = own.strides[operand.axes[dimension]];
    }
  }
  return grid;
}

void Plan::add_output(const Value& value, ElementType type) {
  Grid grid{.space = Grid::Space::kOutput,
            .type = type,
            .index = static_cast<int>(parts_.outputs.size())};
  const Extents strides = row_major_strides(value.extents());
  for (int dimension = 0; dimension < value.rank(); ++dimension) {
    grid.strides[value.axes[dimension]] = strides[dimension];
  }
  add(Write{value.pass, grid});
  parts_.outputs.push_back({type, value.extents()});
}

// It may have any number of dimensions.
void Plan::add_output(const TensorView& input) {
  const ElementType type = input.shape.type;
  add_output(tensor_at(grid_of(input), type, {element_count(input.shape.extents)}), type);
  parts_.outputs.back() = input.shape;
}

std::unique_ptr<Recipe> Plan::finish() {
  return make_recipe(std::move(parts_));
}

}  // namespace plimsoll::dali
