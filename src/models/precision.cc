#include "models/precision.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

bool is_multiplied(const TensorSpec& tensor) {
  return tensor.use == TensorUse::kLayer || tensor.use == TensorUse::kHead;
}

int64_t weight_count(const TensorSpec& tensor) {
  return int64_t{tensor.rows()} * tensor.columns;
}

int64_t stored_bits(const TensorSpec& tensor, WeightFormat format) {
  if (!is_coded(format)) return 16 * weight_count(tensor);
  const int64_t groups = int64_t{tensor.rows()} * ceil_div(tensor.columns, group_columns(format));
  return code_bits(format) * weight_count(tensor) + groups * 8 * group_scale_bytes(format);
}

void widen_most_sensitive(ModelSpec& model) {
  std::vector<TensorSpec*> matrices;
  double spare_bits = 0;
  for (TensorSpec& tensor : model.tensors) {
    if (!is_multiplied(tensor)) continue;
    matrices.push_back(&tensor);
    spare_bits += kMostInt4BitsPerWeight * static_cast<double>(weight_count(tensor)) -
                  static_cast<double>(stored_bits(tensor, tensor.format));
  }
  std::ranges::stable_sort(matrices, {}, [](const TensorSpec* tensor) {
    return tensor->use == TensorUse::kHead ? 0 : weight_count(*tensor);
  });
  for (TensorSpec* tensor : matrices) {
    const auto cost_bits = static_cast<double>(stored_bits(*tensor, WeightFormat::kInt8Group128) -
                                               stored_bits(*tensor, tensor->format));
    if (cost_bits > spare_bits) continue;
    spare_bits -= cost_bits;
    tensor->format = WeightFormat::kInt8Group128;
  }
}

}  // namespace

void set_precision(ModelSpec& model, Precision precision) {
  const WeightFormat wide =
      precision == Precision::kFp8 ? WeightFormat::kFp8Group128 : WeightFormat::kInt8Group128;
  for (TensorSpec& tensor : model.tensors) {
    if (is_multiplied(tensor)) {
      tensor.format = precision == Precision::kInt4 ? WeightFormat::kInt4Compact : wide;
    } else if (tensor.use == TensorUse::kLookup) {
      tensor.format = tensor.placement == Placement::kHost ? WeightFormat::kPackedBf16
                                                           : WeightFormat::kInt8Group128;
    }
  }
  if (precision == Precision::kInt4) widen_most_sensitive(model);
}

double bits_per_weight(const ModelSpec& model) {
  int64_t bits = 0;
  int64_t weights = 0;
  for (const TensorSpec& tensor : model.tensors) {
    if (!is_multiplied(tensor)) continue;
    bits += stored_bits(tensor, tensor.format);
    weights += weight_count(tensor);
  }
  return static_cast<double>(bits) / static_cast<double>(weights);
}

}  // namespace plimsoll
