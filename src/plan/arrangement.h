#pragma once

#include <optional>
#include <string_view>

#include "device/sizing.h"
#include "models/precision.h"

namespace plimsoll {

// One way to hold a model: all that fitting may change, but for the size of a step.
struct Arrangement {
  int context_tokens = 0;
  std::optional<Precision> precision;  // none: as the checkpoint has them
  bool has_fp8_activations = false;    // only ever as the user asks
  CacheFormat cache_format = CacheFormat::kBf16;
  bool has_table_on_host = false;  // an embedding table that is not the head too
  int64_t host_layer_bytes = 0;    // at most for each rank, in whole matrices
  bool has_head_on_host = false;
  int image_tokens = 0;  // of the largest image, in a context that suits it; 0 without a tower
  bool has_tower_on_host = false;

  bool operator==(const Arrangement&) const = default;
};

// One rank's tensors in those formats and places. Experts go to the host before any other matrix,
// and the last layers first.
ModelSpec arrange(ModelSpec model, const Arrangement& arrangement, const Sizing& sizing,
                  const Shard& shard = {});

// Of the tensors that have this use, in one place or in both.
int64_t tensor_bytes(const ModelSpec& model, const Sizing& sizing, TensorUse use,
                     std::optional<Placement> placement = {});

// Of the layers' matrices, experts included.
int64_t layer_bytes(const ModelSpec& model, const Sizing& sizing,
                    std::optional<Placement> placement = {});

// Not where keys have a bias, as in Qwen2. It reaches hundreds, beside which three bits of mantissa
// keep nothing of the token.
bool suits_fp8_cache(const ModelSpec& model);

// As --quantization spells them.
std::string_view precision_name(Precision precision);
std::optional<Precision> precision_named(std::string_view name);

}  // namespace plimsoll
