#pragma once

#include <span>
#include <vector>

#include "models/model.h"

namespace plimsoll {

// A few layers that launch every kernel that all of them do: between them they have each group of
// caches, and each shape, format and placement of a product.
std::vector<int> layers_of_each_kind(const Model& model, const Sizing& sizing,
                                     std::span<const Matrix> weights,
                                     std::span<const LayerPages> layer_pages);

}  // namespace plimsoll
