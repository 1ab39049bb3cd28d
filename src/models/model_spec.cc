#include "models/model_spec.h"

#include <utility>

namespace plimsoll {
namespace {

TensorId add(ModelSpec& model, TensorSpec tensor) {
  model.tensors.push_back(std::move(tensor));
  return {static_cast<int>(model.tensors.size()) - 1};
}

}  // namespace

TensorSource divided_source(std::string name, std::vector<Extent> row_extents) {
  int rows = 0;
  for (const Extent& extent : row_extents) rows += extent.size();
  return {.name = std::move(name), .rows = rows, .row_extents = std::move(row_extents)};
}

int TensorSpec::rows() const {
  int total = 0;
  for (const TensorSource& source : sources) total += source.rows + source.padding_rows;
  return total;
}

TensorId ModelSpec::add_matrix(std::vector<TensorSource> sources, int columns, TensorUse use) {
  return add(*this, {.sources = std::move(sources), .columns = columns, .use = use});
}

TensorId ModelSpec::add_matrix(std::vector<TensorSource> sources, const Extent& columns,
                               TensorUse use) {
  const TensorId tensor = add_matrix(std::move(sources), columns.size(), use);
  tensors[tensor.index].column_extent = columns;
  return tensor;
}

TensorId ModelSpec::add_vector(std::vector<TensorSource> sources) {
  return add(*this, {.sources = std::move(sources),
                     .columns = 1,
                     .use = TensorUse::kVector,
                     .format = WeightFormat::kPlainBf16});
}

TensorId ModelSpec::add_floats(TensorSource source) {
  const TensorId tensor = add_vector({std::move(source)});
  tensors[tensor.index].is_float = true;
  return tensor;
}

TensorId ModelSpec::add_computed(std::vector<std::byte> bytes) {
  return add(*this, {.use = TensorUse::kVector,
                     .format = WeightFormat::kPlainBf16,
                     .computed = std::move(bytes)});
}

}  // namespace plimsoll
