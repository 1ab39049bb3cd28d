#include "plan/arrangement.h"

#include <algorithm>
#include <array>

#include "models/activations.h"
#include "models/shard.h"
#include "runner/weights.h"

namespace plimsoll {
namespace {

struct NamedPrecision {
  std::string_view name;
  Precision precision;
};

constexpr auto kPrecisions = std::to_array<NamedPrecision>(
    {{"int8", Precision::kInt8}, {"int4", Precision::kInt4}, {"fp8", Precision::kFp8}});

// Returns whether all of that use have moved.
bool move_to_host(ModelSpec& model, TensorUse use, const Sizing& sizing, int64_t& room_bytes) {
  bool are_all_moved = true;
  for (auto tensor = model.tensors.rbegin(); tensor != model.tensors.rend(); ++tensor) {
    // Matrices that are too small to be worth quantising are not worth a trip over the bus either.
    if (tensor->use != use || tensor->is_never_quantised ||
        tensor->placement == Placement::kAbsent) {
      continue;
    }
    const int64_t bytes = sizing.matrix_bytes(matrix_of(*tensor));
    if (bytes > room_bytes) {
      are_all_moved = false;
      continue;
    }
    room_bytes -= bytes;
    tensor->placement = Placement::kHost;
  }
  return are_all_moved;
}

}  // namespace

ModelSpec arrange(ModelSpec model, const Arrangement& arrangement, const Sizing& sizing,
                  const Shard& shard) {
  for (TensorSpec& tensor : model.tensors) {
    if ((tensor.use == TensorUse::kLookup && arrangement.has_table_on_host) ||
        (tensor.use == TensorUse::kHead && arrangement.has_head_on_host) ||
        (tensor.use == TensorUse::kTower && arrangement.has_tower_on_host)) {
      tensor.placement = Placement::kHost;
    }
  }
  if (arrangement.precision) set_precision(model, *arrangement.precision);
  if (arrangement.has_fp8_activations) round_activations_to_fp8(model);
  if (shard.split.replica_ranks() > 1) model = shard_of(std::move(model), shard);

  int64_t room_bytes = arrangement.host_layer_bytes;
  // A token reads only a few of the experts, but all of any other matrix.
  if (room_bytes > 0 && move_to_host(model, TensorUse::kExpert, sizing, room_bytes)) {
    move_to_host(model, TensorUse::kLayer, sizing, room_bytes);
  }
  return model;
}

int64_t tensor_bytes(const ModelSpec& model, const Sizing& sizing, TensorUse use,
                     std::optional<Placement> placement) {
  int64_t bytes = 0;
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.placement == Placement::kAbsent) continue;
    if (tensor.use != use || tensor.placement != placement.value_or(tensor.placement)) continue;
    bytes += sizing.matrix_bytes(matrix_of(tensor));
  }
  return bytes;
}

int64_t layer_bytes(const ModelSpec& model, const Sizing& sizing,
                    std::optional<Placement> placement) {
  return tensor_bytes(model, sizing, TensorUse::kLayer, placement) +
         tensor_bytes(model, sizing, TensorUse::kExpert, placement);
}

bool suits_fp8_cache(const ModelSpec& model) {
  const size_t text_tensors = model.vision ? model.vision->first_tensor : model.tensors.size();
  return std::ranges::none_of(
      std::span(model.tensors).first(text_tensors), [](const TensorSpec& tensor) {
        return std::ranges::any_of(tensor.sources, [](const TensorSource& source) {
          return source.name.ends_with(".k_proj.bias");
        });
      });
}

std::string_view precision_name(Precision precision) {
  return std::ranges::find(kPrecisions, precision, &NamedPrecision::precision)->name;
}

std::optional<Precision> precision_named(std::string_view name) {
  const auto* const found = std::ranges::find(kPrecisions, name, &NamedPrecision::name);
  return found == kPrecisions.end() ? std::nullopt : std::optional(found->precision);
}

}  // namespace plimsoll
