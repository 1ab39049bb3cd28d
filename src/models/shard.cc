#include "models/shard.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {
namespace {

// Kernels want rows of whole vectors, and published codes are cut only between their groups.
constexpr int kPlainGranule = 16;
constexpr int kCodedGranule = 128;
constexpr int kWordCodes = 8;

struct Run {
  int first = 0;
  int count = 0;
};

// Even parts, of which the first are the longer.
Run part_of(int total, int index, int parts) {
  return {total / parts * index + std::min(index, total % parts),
          total / parts + (index < total % parts ? 1 : 0)};
}

class Divider {
 public:
  Divider(const ModelSpec& model, const Shard& shard)
      : granule_(model.quantisation ? kCodedGranule : kPlainGranule),
        ranks_(shard.split.tensor_ranks),
        rank_(shard.tensor_rank()),
        spreads_experts_(shard.split.spreads_experts) {}

  bool divides(const Extent& extent) const {
    switch (extent.division) {
      case Division::kEven:
        return extent.units % ranks_ == 0;
      case Division::kEvenOrRepeated:
        return extent.units % ranks_ == 0 || ranks_ % extent.units == 0;
      case Division::kInGranules:
        return ceil_div(extent.units, granule_) >= ranks_;
      case Division::kEvenOrWhole:
        return true;
    }
    return false;
  }

  // In rows or columns.
  Run own_run(const Extent& extent) const {
    const Run units = own_units(extent);
    return {units.first * extent.unit_size, units.count * extent.unit_size};
  }

  int granule() const { return granule_; }

  // Whether every rank's run starts at a multiple of so many rows or columns.
  bool starts_on(const Extent& extent, int multiple) const {
    const int step =
        extent.division == Division::kInGranules ? granule_ : std::max(extent.units / ranks_, 1);
    return step * extent.unit_size % multiple == 0;
  }

  bool is_whole(const TensorSpec& tensor) const {
    return ranks_ == 1 || (spreads_experts_ && tensor.use == TensorUse::kExpert);
  }

 private:
  Run own_units(const Extent& extent) const {
    if (extent.division == Division::kInGranules) {
      const Run granules = part_of(ceil_div(extent.units, granule_), rank_, ranks_);
      const int first = granules.first * granule_;
      return {first, std::min(granules.count * granule_, extent.units - first)};
    }
    if (extent.division == Division::kEvenOrWhole && extent.units % (ranks_ * kPlainGranule) != 0) {
      return {0, extent.units};
    }
    if (extent.units < ranks_) return {rank_ / (ranks_ / extent.units), 1};
    return part_of(extent.units, rank_, ranks_);
  }

  int granule_;
  int ranks_;
  int rank_;
  bool spreads_experts_;
};

// A stored group that is cut becomes several smaller ones, where the codes have such a format.
void suit_codes_to_cut(TensorSpec& tensor, const Extent& columns, const Divider& divider) {
  using enum WeightFormat;
  const auto suits = [&](WeightFormat format) {
    // Files are read 32 columns at a time.
    const int granule = std::max(group_columns(format), 32);
    return !tensor.is_reordered && (tensor.has_row_scales || divider.starts_on(columns, granule));
  };
  if (suits(tensor.format)) return;
  const WeightFormat finer = code_bits(tensor.format) == 4 ? kInt4Group32 : kInt8Group32;
  if (tensor.format != kFp8Group128 && suits(finer)) {
    tensor.format = finer;
    return;
  }
  tensor.format = kPackedBf16;
  tensor.is_repacked = tensor.is_reordered = tensor.has_row_scales = tensor.rounds_inputs = false;
}

void divide(TensorSpec& tensor, const Divider& divider) {
  std::vector<TensorSource> parts;
  for (const TensorSource& source : tensor.sources) {
    if (source.row_extents.empty()) parts.push_back(source);
    int first_row = 0;
    for (const Extent& extent : source.row_extents) {
      const Run run = divider.own_run(extent);
      TensorSource& part = parts.emplace_back(source);
      part.rows = run.count;
      part.cut = Cut{first_row + run.first, source.rows};
      first_row += extent.size();
    }
  }
  tensor.sources = std::move(parts);
  if (!tensor.column_extent) return;
  const Run run = divider.own_run(*tensor.column_extent);
  tensor.column_cut = Cut{run.first, tensor.columns};
  tensor.columns = run.count;
  if (tensor.is_repacked) suit_codes_to_cut(tensor, *tensor.column_extent, divider);
}

void keep_own_experts(TensorSpec& tensor, int expert_count, const Shard& shard) {
  const Run own = part_of(expert_count, shard.tensor_rank(), shard.split.tensor_ranks);
  if (std::ssize(tensor.sources) < expert_count) {  // an outline
    tensor.sources.front().rows = tensor.sources.front().rows / expert_count * own.count;
    return;
  }
  const auto each = std::ssize(tensor.sources) / expert_count;
  tensor.sources.resize((own.first + own.count) * each);
  tensor.sources.erase(tensor.sources.begin(), tensor.sources.begin() + own.first * each);
}

void divide(LayerCache& cache, int ranks) {
  if (cache.kind == CacheKind::kState) {
    cache.state.key_heads /= ranks;
    cache.state.value_heads /= ranks;
  } else {
    cache.shape.heads /= ranks;
    cache.shape.kv_heads = std::max(cache.shape.kv_heads / ranks, 1);
  }
}

bool is_in_stage(const ModelSpec& model, size_t index) {
  const TensorSpec& tensor = model.tensors[index];
  const Shard& shard = model.shard;
  const LayerRange own = model.own_layers();
  if (tensor.layer) return *tensor.layer >= own.first && *tensor.layer < own.end;
  if (model.is_in_tower(index) || tensor.use == TensorUse::kLookup) return shard.is_first_stage();
  if (tensor.use != TensorUse::kHead) return true;
  return shard.is_last_stage() || (model.tie && shard.is_first_stage());
}

std::optional<std::string> find_tensor_misfit(const ModelSpec& model, const Split& split) {
  const Divider divider(model, {split});
  const int ranks = split.tensor_ranks;
  if (split.spreads_experts && model.routing && model.routing->expert_count % ranks != 0) {
    return fmt::format("its {} experts do not divide among {} ranks", model.routing->expert_count,
                       ranks);
  }
  for (const TensorSpec& tensor : model.tensors) {
    if (divider.is_whole(tensor) || tensor.sources.empty()) continue;
    for (const TensorSource& source : tensor.sources) {
      for (const Extent& extent : source.row_extents) {
        if (divider.divides(extent)) continue;
        return fmt::format("its {} {} do not divide among {} ranks{}", extent.units, extent.name,
                           ranks,
                           extent.division == Division::kInGranules
                               ? fmt::format(" in runs of {}", divider.granule())
                               : "");
      }
    }
    if (const std::optional<Extent>& columns = tensor.column_extent;
        columns && model.quantisation && !divider.starts_on(*columns, kWordCodes)) {
      return fmt::format("{} ranks would cut its {} inside a word of quantised weights", ranks,
                         columns->name);
    }
  }
  return std::nullopt;
}

}  // namespace

LayerRange ModelSpec::layers_of_stage(int stage) const {
  const Run run = part_of(layer_count(), stage, shard.split.stages);
  return {run.first, run.first + run.count};
}

std::optional<std::string> find_misfit(const ModelSpec& model, const Split& split) {
  if (model.layer_count() < split.stages) {
    return fmt::format("its {} layers are too few for {} stages", model.layer_count(),
                       split.stages);
  }
  const int image_layers = model.vision ? model.vision->tower.output_count - 1 : 0;
  if (part_of(model.layer_count(), 0, split.stages).count < image_layers) {
    return fmt::format("images go into its first {} layers, which one of {} stages cannot hold",
                       image_layers, split.stages);
  }
  return find_tensor_misfit(model, split);
}

ModelSpec shard_of(ModelSpec model, const Shard& shard) {
  model.shard = shard;
  const Divider divider(model, shard);
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    TensorSpec& tensor = model.tensors[index];
    if (!is_in_stage(model, index)) {
      tensor = {.use = tensor.use, .placement = Placement::kAbsent};
    } else if (!divider.is_whole(tensor)) {
      divide(tensor, divider);
    } else if (tensor.use == TensorUse::kExpert && model.routing) {
      keep_own_experts(tensor, model.routing->expert_count, shard);
    }
  }
  for (LayerCache& cache : model.caches) divide(cache, shard.split.tensor_ranks);
  std::erase_if(model.feeds, [&](const Feed& feed) {
    return model.tensors[feed.from.index].placement == Placement::kAbsent;
  });
  for (Feed& feed : model.feeds) {
    if (feed.first_row > 0) feed.first_row = model.tensors[feed.from.index].sources.front().rows;
  }
  return model;
}

bool is_decoded_by_cut(const TensorSpec& whole, const TensorSpec& part) {
  return whole.is_repacked && !part.is_repacked && part.placement != Placement::kAbsent;
}

ModelSpec outline_of(ModelSpec model) {
  for (TensorSpec& tensor : model.tensors) {
    if (tensor.use != TensorUse::kExpert) continue;
    const auto count = static_cast<int>(tensor.sources.size());
    TensorSource all = tensor.sources.front();
    PLIMSOLL_CHECK(tensor.rows() == all.rows * count);
    all.rows *= count;
    for (Extent& extent : all.row_extents) extent.unit_size *= count;
    tensor.sources = std::vector{std::move(all)};
  }
  return model;
}

}  // namespace plimsoll
