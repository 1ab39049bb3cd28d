#include "models/activations.h"

#include <algorithm>

#include "base/error.h"

namespace plimsoll {
namespace {

bool is_fp8_layer(const TensorSpec& tensor) {
  return tensor.use == TensorUse::kLayer && tensor.format == WeightFormat::kFp8Group128;
}

}  // namespace

void check_fp8_activations_suit(const ModelSpec& model, const Quantisation& checkpoint) {
  constexpr std::string_view kRemedy =
      "use the model's 16-bit checkpoint or an FP8 one with a scale for each row or tensor, or "
      "leave --activation-dtype out";
  if (std::ranges::none_of(model.tensors, is_fp8_layer)) {
    fail_input(
        "--activation-dtype fp8 needs FP8 weights, but this {} checkpoint's layers have none\n  {}",
        checkpoint.method, kRemedy);
  }
  for (const TensorSpec& tensor : model.tensors) {
    if (!is_fp8_layer(tensor) || tensor.has_row_scales) continue;
    fail_input(
        "--activation-dtype fp8 needs one scale for each row of weights, but {} has block scales\n"
        "  an FP8 product sums a whole row before it scales, and new scales would round the "
        "weights again\n  {}",
        tensor.sources.front().name, kRemedy);
  }
}

void round_activations_to_fp8(ModelSpec& model) {
  for (TensorSpec& tensor : model.tensors) tensor.rounds_inputs = is_fp8_layer(tensor);
}

}  // namespace plimsoll
