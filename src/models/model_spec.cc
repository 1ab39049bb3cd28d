#include "models/model_spec.h"

#include <utility>

namespace plimsoll {
namespace {

TensorId add(ModelSpec& model, TensorSpec tensor) {
  model.tensors.push_back(std::move(tensor));
  return {static_cast<int>(model.tensors.size()) - 1};
}

}  // namespace

int TensorSpec::rows() const {
  int total = 0;
  for (const TensorSource& source : sources) total += source.rows + source.padding_rows;
  return total;
}

TensorId ModelSpec::add_matrix(std::vector<TensorSource> sources, int columns, ShardAxis shard_axis,
                               TensorUse use) {
  return add(
      *this,
      {.sources = std::move(sources), .columns = columns, .use = use, .shard_axis = shard_axis});
}

TensorId ModelSpec::add_vector(std::vector<TensorSource> sources, ShardAxis shard_axis) {
  return add(*this, {.sources = std::move(sources),
                     .columns = 1,
                     .use = TensorUse::kVector,
                     .format = WeightFormat::kPlainBf16,
                     .shard_axis = shard_axis});
}

TensorId ModelSpec::add_floats(TensorSource source, ShardAxis shard_axis) {
  const TensorId tensor = add_vector({std::move(source)}, shard_axis);
  tensors[tensor.index].is_float = true;
  return tensor;
}

TensorId ModelSpec::add_computed(std::vector<std::byte> bytes) {
  return add(*this, {.use = TensorUse::kVector,
                     .format = WeightFormat::kPlainBf16,
                     .computed = std::move(bytes)});
}

}  // namespace plimsoll
