#include "models/precision.h"

#include <limits>
#include <map>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

bool is_in_layer(const TensorSpec& tensor) {
  return tensor.use == TensorUse::kLayer || tensor.use == TensorUse::kExpert;
}

bool is_multiplied(const TensorSpec& tensor) {
  return is_in_layer(tensor) || tensor.use == TensorUse::kHead;
}

int64_t weight_count(const TensorSpec& tensor) {
  return int64_t{tensor.rows()} * tensor.columns;
}

int64_t stored_bits(const TensorSpec& tensor, WeightFormat format) {
  if (!is_coded(format)) return 16 * weight_count(tensor);
  const int64_t groups = int64_t{tensor.rows()} * ceil_div(tensor.columns, group_columns(format));
  return code_bits(format) * weight_count(tensor) + groups * 8 * group_scale_bytes(format);
}

WeightFormat first_format(const TensorSpec& tensor, Precision precision) {
  using enum WeightFormat;
  if (tensor.use == TensorUse::kLookup) {
    return tensor.placement == Placement::kHost ? kPackedBf16 : kInt8Group128;
  }
  if (precision == Precision::kInt4) return kInt4Compact;
  // FP8 checkpoints leave the head alone. Integers keep far more of it than FP8, in the same room.
  return precision == Precision::kFp8 && is_in_layer(tensor) ? kFp8Group128 : kInt8Group128;
}

// Roughly the percentage of a 4-bit model's KL divergence that one matrix causes, as measured on
// SmolLM2 at three sizes. A layer's experts are taken to cause together what one MLP does.
double loss_share(const TensorSpec& tensor, bool is_in_mixer, int layer_count) {
  const int layer = tensor.layer.value_or(0);
  const bool is_last_layer = layer == layer_count - 1;
  const bool ends_block = tensor.column_extent.has_value();
  if (is_in_mixer) {
    if (ends_block) return layer < 2 ? 0.35 : 0.1;
    return (layer < 2 ? 1.8 : 1.1) - 0.7 * layer / layer_count;
  }
  // Early MLPs write the huge activations of attention sinks, and the last one removes them.
  if (ends_block) return is_last_layer ? 5 : layer < 4 ? 2 : 0.25;
  return is_last_layer ? 3.5 : 0.4;
}

// The head comes first: nothing after it averages its errors out, and it causes about a third of
// the loss. The rest follow by their loss for each weight.
std::vector<TensorSpec*> by_sensitivity(ModelSpec& model) {
  std::multimap<double, TensorSpec*, std::greater<>> ranked;
  // A layer starts with its token mixer, which ends with a matrix that is sharded by columns.
  std::optional<int> last_mixed_layer;
  for (TensorSpec& tensor : model.tensors) {
    if (tensor.use == TensorUse::kHead) {
      ranked.emplace(std::numeric_limits<double>::infinity(), &tensor);
    } else if (is_in_layer(tensor)) {
      const double share =
          loss_share(tensor, tensor.layer != last_mixed_layer, model.layer_count());
      ranked.emplace(share / static_cast<double>(weight_count(tensor)), &tensor);
      if (tensor.column_extent) last_mixed_layer = tensor.layer;
    }
  }
  std::vector<TensorSpec*> matrices;
  for (const auto& entry : ranked) matrices.push_back(entry.second);
  return matrices;
}

void widen_most_sensitive(ModelSpec& model) {
  const std::vector<TensorSpec*> matrices = by_sensitivity(model);
  int64_t spare_bits = 0;
  for (const TensorSpec* tensor : matrices) {
    spare_bits +=
        kMostInt4BitsPerWeight * weight_count(*tensor) - stored_bits(*tensor, tensor->format);
  }
  for (TensorSpec* tensor : matrices) {
    if (tensor->format != WeightFormat::kInt4Compact) continue;
    const int64_t cost_bits =
        stored_bits(*tensor, WeightFormat::kInt8Group128) - stored_bits(*tensor, tensor->format);
    if (cost_bits > spare_bits) continue;
    spare_bits -= cost_bits;
    tensor->format = WeightFormat::kInt8Group128;
  }
}

}  // namespace

void set_precision(ModelSpec& model, Precision precision) {
  for (TensorSpec& tensor : model.tensors) {
    if (tensor.use == TensorUse::kVector || tensor.is_never_quantised) continue;
    tensor.format = first_format(tensor, precision);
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
