#pragma once

// What a model declares from its config alone: its tensors, and each layer's cache.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/split.h"
#include "checkpoint/quantisation.h"
#include "device/expert_operations.h"
#include "device/operations.h"
#include "models/vision_spec.h"

namespace plimsoll {

struct TensorId {
  int index = -1;

  explicit operator bool() const { return index >= 0; }
};

enum class Placement {
  kDevice,
  kHost,
  kAbsent,  // another stage holds it
};

enum class TensorUse {
  kLayer,   // multiplied for every token
  kExpert,  // the same few sources for each expert, which are multiplied for its tokens
  kHead,    // multiplied for every pick
  kLookup,  // only indexed
  kVector,
  kTower,  // multiplied for every patch of an image, and always in 16 bits
};

// How a stage's ranks share out the units of an Extent.
enum class Division {
  kEven,
  kEvenOrRepeated,  // with more ranks than units, several hold each
  kEvenOrWhole,     // otherwise each holds all
  kInGranules,      // as evenly as kernels and quantised groups allow
};

// A run of rows or columns that ranks divide, such as the heads.
struct Extent {
  std::string_view name;  // of its units
  int units = 0;
  int unit_size = 1;
  Division division = Division::kEven;

  int size() const { return units * unit_size; }
};

// Where a rank's rows or columns lie among the stored ones.
struct Cut {
  int first = 0;
  int stored_count = 0;
};

// A tensor of the checkpoint that fills the next `rows` rows.
struct TensorSource {
  std::string name;
  int rows = 1;
  std::vector<int64_t> stored_shape;  // where it is stored with more axes than it is used with
  int padding_rows = 0;               // zeros that follow it
  std::vector<Extent> row_extents;    // they cover its rows; with none, every rank holds all
  std::optional<Cut> cut;
};

TensorSource divided_source(std::string name, std::vector<Extent> row_extents);

struct TensorSpec {
  std::vector<TensorSource> sources;  // stacked, so that q, k and v are one product
  int columns = 0;
  int padding_columns = 0;  // zeros that end each row, beyond `columns`
  // A stored row runs over channels and then so many places, as a convolution's does. It is used
  // place by place.
  int kernel_places = 1;
  TensorUse use = TensorUse::kLayer;
  WeightFormat format = WeightFormat::kPackedBf16;
  Placement placement = Placement::kDevice;
  bool is_never_quantised = false;  // at load
  bool is_float = false;        // a vector of floats, which takes the room of twice as many bf16
  bool is_repacked = false;     // it has the checkpoint's own codes, so its format must not change
  bool is_reordered = false;    // as in Matrix
  bool has_row_scales = false;  // it is repacked, and no row has more than one scale
  bool rounds_inputs = false;   // as in Matrix
  std::vector<std::byte> computed;  // instead of sources: a table that follows from the config
  std::optional<int> layer;
  std::optional<Extent> column_extent;  // only the last matrix of a block has one
  std::optional<Cut> column_cut;

  int rows() const;
};

enum class CacheKind {
  kPaged,     // every token's keys and values
  kWindowed,  // those of the last shape.window_tokens
  kState,     // one slot of fixed size for each sequence
};

struct LayerCache {
  CacheKind kind = CacheKind::kPaged;
  AttentionShape shape;
  DeltaShape state;  // instead of `shape`, for kState

  bool operator==(const LayerCache&) const = default;

  // The unit that a sequence is given: one block of tokens, or its state.
  int64_t page_bytes() const {
    return kind == CacheKind::kState ? state.page_bytes() : shape.page_bytes();
  }
};

// A tensor that the config says is another one. A checkpoint may store it all the same.
struct TensorTie {
  std::string used_name;
  std::string tied_name;
  std::string config_field;
};

// Row `first_row + i` of a tensor, plus `offset`, is a factor of input i of some matrices, and of
// nothing else. So the row may be divided by what their column i is multiplied by.
struct Feed {
  TensorId from;
  int first_row = 0;
  float offset = 0;
  std::vector<TensorId> to;  // the largest first
};

struct LayerRange {
  int first = 0;
  int end = 0;
};

struct ModelSpec {
  std::string architecture;
  int vocabulary_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  std::vector<TensorSpec> tensors;
  std::vector<Feed> feeds;
  std::vector<LayerCache> caches;           // one a layer
  std::vector<std::string> spare_tensors;   // endings of names that a checkpoint may hold unused
  std::vector<std::string> spare_prefixes;  // and their beginnings
  std::string notice;  // a sentence for the plan, on what the checkpoint has that is not served

  std::optional<TensorTie> tie;
  std::optional<VisionSpec> vision;
  std::optional<Quantisation> quantisation;  // the checkpoint's own
  std::optional<Routing> routing;            // of the layers that have experts
  Shard shard;

  bool is_in_tower(size_t tensor) const { return vision && tensor >= vision->first_tensor; }
  int layer_count() const { return static_cast<int>(caches.size()); }
  LayerRange layers_of_stage(int stage) const;
  LayerRange own_layers() const { return layers_of_stage(shard.stage()); }

  TensorId add_matrix(std::vector<TensorSource> sources, int columns,
                      TensorUse use = TensorUse::kLayer);
  TensorId add_matrix(std::vector<TensorSource> sources, const Extent& columns,
                      TensorUse use = TensorUse::kLayer);
  // Here a source's `rows` is its length, and the sources are joined end to end.
  TensorId add_vector(std::vector<TensorSource> sources);
  TensorId add_floats(TensorSource source);
  TensorId add_computed(std::vector<std::byte> bytes);
};

}  // namespace plimsoll
