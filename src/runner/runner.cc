#include "runner/runner.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "runner/layer_kinds.h"
#include "runner/patch_table.h"
#include "runner/weight_loader.h"

namespace plimsoll {
namespace {

StreamSpec stream_spec_of(const Model& model, const RunnerShape& shape) {
  const LayerRange layers = model.spec().own_layers();
  StreamSpec spec{.limits = shape.limits,
                  .layer_count = layers.end - layers.first,
                  .use_graphs = shape.use_graphs};
  for (const CacheGroup& group : shape.cache_groups) spec.cache_groups.push_back(group.shape());
  return spec;
}

// The host's own copy of a Step and of its results, in vectors that may have doubled.
int64_t step_host_bytes(const BatchLimits& limits) {
  constexpr int64_t kRowBytes =
      sizeof(TokenId) + sizeof(Position) + sizeof(Pick) + sizeof(PickResult);
  constexpr int64_t kSegmentBytes = 128;
  return 2 * (limits.rows * kRowBytes + limits.segments * kSegmentBytes +
              (limits.pages + limits.mask_words) * int64_t{sizeof(int32_t)} +
              limits.edits * int64_t{sizeof(LogitEdit)});
}

Step rehearsal_step(const RunnerShape& shape, int rows) {
  Step step;
  Batch& batch = step.batch;
  batch.tokens.assign(rows, 0);
  batch.positions.assign(rows, {});
  batch.segments = {{.row_count = rows}};
  for (const CacheGroup& group : shape.cache_groups) {
    const int pages = group.end_block(rows);
    batch.page_tables.push_back({std::vector<int32_t>(pages, 0), {0, pages}, {0}});
  }
  // One full slice: further ones take the same scratch and the same kernels.
  for (int row = 0; row < std::min(rows, shape.logit_rows); ++row) {
    batch.picks.push_back({.row = row, .known_token = 0});
  }
  return step;
}

double host_share_of_reads(const ModelSpec& model, const Sizing& sizing) {
  double bytes = 0;
  double host_bytes = 0;
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.use == TensorUse::kLookup || tensor.use == TensorUse::kTower) continue;
    if (tensor.placement == Placement::kAbsent) continue;
    const double tensor_bytes =
        active_share(model, tensor) * static_cast<double>(sizing.matrix_bytes(matrix_of(tensor)));
    bytes += tensor_bytes;
    if (tensor.placement == Placement::kHost) host_bytes += tensor_bytes;
  }
  return host_bytes / bytes;
}

void touch_pages(std::span<std::byte> memory) {
  constexpr size_t kSmallestPageBytes = 4096;
  for (size_t at = 0; at < memory.size(); at += kSmallestPageBytes) memory[at] = std::byte{0};
}

}  // namespace

Runner::Runner(Device& device, const Model& model, RunnerShape shape, RunnerClaims claims)
    : device_(device),
      model_(model),
      shape_(std::move(shape)),
      claims_(claims),
      stream_footprint_(device.sizing().stream_footprint(stream_spec_of(model, shape_))),
      staging_(claims.host.reserve(
          Account::kStaging, stream_footprint_.staging_bytes + step_host_bytes(shape_.limits))),
      kernels_(claims.device.reserve(Account::kKernels, stream_footprint_.kernels_bytes)),
      weights_(device, claims, model.spec()),
      cache_(device.mapper(), claims.device, claims.host, shape_.cache_groups),
      scratch_(device.mapper(), claims.device, Account::kScratch,
               shape_.scratch_tiers.back().bytes),
      stream_(device.open_stream(stream_spec_of(model, shape_), scratch_.base())) {
  if (shape_.images) images_.emplace(device, model, *shape_.images, claims);
  // Before any warm-up, since kernels index with these tables.
  const std::vector<TensorSpec>& tensors = model.spec().tensors;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].computed.empty()) continue;
    stream_->upload(weights_.matrices()[index].data, tensors[index].computed);
  }
}

Runner::~Runner() = default;

void Runner::load(const Safetensors& checkpoint, const std::function<bool()>& is_cancelled) {
  fill_weights(device_, claims_.host, model_.spec(), weights_, checkpoint, is_cancelled);
}

void Runner::warm_up() {
  if (stream_footprint_.kernels_bytes == 0) return;
  write_plain_column_orders();
  layers_of_each_kind_ =
      layers_of_each_kind(model_, device_.sizing(), weights_.matrices(), cache_.layer_pages());
  MemoryChange undo{.scratch_tiers = 0};
  require_mapped(set_scratch_tiers(static_cast<int>(shape_.scratch_tiers.size())), device_,
                 "scratch", shape_.scratch_tiers.back().bytes);
  for (const CacheGroup& group : shape_.cache_groups) {
    undo.unmap.push_back({static_cast<int32_t>(undo.unmap.size()), 0});
    require_mapped(cache_.map(undo.unmap.back()), device_, "the cache", group.slab_bytes);
  }
  // Libraries choose kernels by the number of rows, and none may be left to load under pressure.
  for (int rows = 1; rows < shape_.limits.rows; rows += std::max(rows / 8, 1)) {
    rehearse(rows, Layers::kOneOfEachKind);
  }
  rehearse(shape_.limits.rows, Layers::kOneOfEachKind);
  warm_up_tower();
  apply(undo);
}

void Runner::warm_up_tower() {
  if (!images_ || !shape_.images) return;
  const ImageShape& shape = *shape_.images;
  require_mapped(images_->set_mapped(true), device_, "encoded images", shape.store_bytes);
  const int slice_tokens =
      device_.sizing().traits().tower_slice_patches / shape.tower.token_patches();
  const int most_tokens = std::min(slice_tokens, shape.most_tokens());
  for (int tokens = 1; tokens < most_tokens; tokens += std::max(tokens / 8, 1))
    rehearse_tower(tokens);
  rehearse_tower(most_tokens);
  images_->set_mapped(false);
}

// Kernels index with these too, and memory that is not yet loaded may hold anything.
void Runner::write_plain_column_orders() {
  if (std::ranges::none_of(weights_.matrices(), &Matrix::is_reordered)) return;
  const Reservation staging =
      claims_.host.reserve(Account::kStaging, device_.sizing().traits().staging_bytes);
  const std::unique_ptr<WeightWriter> writer = device_.open_writer();
  const std::span<std::byte> order = std::as_writable_bytes(writer->buffer());
  for (const Matrix& matrix : weights_.matrices()) {
    if (!matrix.is_reordered) continue;
    PLIMSOLL_CHECK(matrix.columns * sizeof(int32_t) <= order.size());
    for (int32_t column = 0; column < matrix.columns; ++column) {
      std::memcpy(&order[column * sizeof(column)], &column, sizeof(column));
    }
    writer->write_column_order(matrix);
  }
}

// The charge never falls below the allowance, since libraries go on loading kernels lazily.
void Runner::correct_kernels_charge() {
  kernels_.correct(std::max(stream_footprint_.kernels_bytes, stream_->measured_kernels_bytes()));
}

MapResult Runner::set_scratch_tiers(int tiers) {
  const auto bytes_of = [&](int count) {
    return count == 0 ? 0 : shape_.scratch_tiers[count - 1].bytes;
  };
  if (tiers < scratch_tiers_) {
    PLIMSOLL_CHECK(steps_in_flight_ == 0);
    scratch_.unmap_from(bytes_of(tiers));
    scratch_tiers_ = tiers;
  }
  for (; scratch_tiers_ < tiers; ++scratch_tiers_) {
    const int64_t old_bytes = scratch_.mapped_bytes();
    const MapResult result = scratch_.grow_to(bytes_of(scratch_tiers_ + 1));
    if (result != MapResult::kMapped) return result;
    if (takes_eagerly_) {
      touch_pages({scratch_.base() + old_bytes, scratch_.base() + scratch_.mapped_bytes()});
    }
  }
  return MapResult::kMapped;
}

MappingReport Runner::apply(const MemoryChange& change) {
  for (const SlabId slab : change.unmap) cache_.unmap(slab);
  MappingReport report;
  const auto succeeds = [&](MapResult result) {
    report.was_refused |= result != MapResult::kMapped;
    report.was_out_of_memory |= result == MapResult::kOutOfMemory;
    return result == MapResult::kMapped;
  };
  succeeds(set_scratch_tiers(change.scratch_tiers.value_or(scratch_tiers_)));
  report.scratch_tiers = scratch_tiers_;
  if (images_) {
    if (change.has_image_store) succeeds(images_->set_mapped(*change.has_image_store));
    report.has_image_store = images_->is_mapped();
  }
  for (const SlabId slab : change.map) {
    if (!succeeds(cache_.map(slab))) break;
    if (takes_eagerly_) touch_pages(cache_.memory(slab));
    ++report.mapped_slabs;
  }
  return report;
}

void Runner::launch(const Step& step) {
  for (const BlockCopy& block : step.copies) cache_.copy(*stream_, block);
  if (images_ && !step.tower.pieces.empty()) issue_tower(step.tower, false);
  stream_->launch(step.batch, step.splices.empty(),
                  [&](StepExtent extent) { issue(step, extent, std::nullopt); });
  ++steps_in_flight_;
  correct_kernels_charge();
}

void Runner::wait(std::vector<PickResult>& results) {
  --steps_in_flight_;
  stream_->wait(results);
}

int64_t Runner::rehearse(int rows, Layers layers) {
  const Step step = rehearsal_step(shape_, rows);
  int64_t scratch_bytes = 0;
  stream_->launch(step.batch, false,
                  [&](StepExtent extent) { scratch_bytes = issue(step, extent, layers); });
  std::vector<PickResult> results;
  stream_->wait(results);
  correct_kernels_charge();
  return scratch_bytes;
}

// The first block embeds and the last one merges. All those between are like them.
int64_t Runner::rehearse_tower(int tokens) {
  PLIMSOLL_CHECK(shape_.images.has_value());
  const TowerShape& tower = shape_.images->tower;
  const int side = tower.patch_size * tower.merge_size;
  const TowerPiece piece{.size = {tokens * side, side}};
  int64_t scratch_bytes = 0;
  for (const int block : {0, tower.depth - 1}) {
    scratch_bytes = std::max(scratch_bytes, issue_tower({{piece}, block, block + 1}, true));
  }
  std::vector<PickResult> results;
  stream_->launch({}, false, {});
  stream_->wait(results);
  correct_kernels_charge();
  return scratch_bytes;
}

int64_t Runner::issue_tower(const TowerWork& work, bool is_warm_up) {
  PLIMSOLL_CHECK(images_.has_value() && shape_.images.has_value());
  const TowerShape& tower = shape_.images->tower;
  Arena scratch(scratch_.base(), scratch_.mapped_bytes());
  scratch.take(stream_footprint_.storage_bytes);
  const TowerGroup group = images_->prepare(*stream_, scratch, work);
  Pass pass(*stream_, device_.sizing(), scratch, weights_.matrices(), {},
            count_tokens(tower, work.pieces) * tower.token_patches());
  stream_->queue_apart(is_warm_up,
                       [&] { model_.run_tower(pass, group, work.first_block, work.end_block); });
  return scratch.highest_used_bytes();
}

HardwareLimits Runner::measure_limits() {
  const int tiers = scratch_tiers_;
  const int64_t bytes = shape_.scratch_tiers.back().bytes;
  const MapResult result = set_scratch_tiers(static_cast<int>(shape_.scratch_tiers.size()));
  HardwareLimits limits;
  if (result == MapResult::kMapped) {
    const std::span<std::byte> writable(scratch_.base(), bytes);
    limits = stream_->measure_limits(weights_.memory(Placement::kDevice), writable);
    if (const double share = host_share_of_reads(model_.spec(), device_.sizing()); share > 0) {
      const HardwareLimits bus =
          stream_->measure_limits(weights_.memory(Placement::kHost), writable);
      limits.read_bytes_per_second =
          1 / ((1 - share) / limits.read_bytes_per_second + share / bus.read_bytes_per_second);
    }
  }
  set_scratch_tiers(tiers);
  require_mapped(result, device_, "scratch", bytes);
  return limits;
}

int64_t Runner::issue(const Step& step, StepExtent extent, std::optional<Layers> rehearsed) {
  const ModelSpec& spec = model_.spec();
  Arena scratch(scratch_.base(), scratch_.mapped_bytes());
  scratch.take(stream_footprint_.storage_bytes);
  Pass pass(*stream_, device_.sizing(), scratch, weights_.matrices(), cache_.layer_pages(),
            extent.rows, spec.shard);
  if (rehearsed) pass.leave_out_collectives();

  Bf16* const hidden = pass.take_activations(spec.hidden_size);
  const int64_t hidden_values = int64_t{extent.rows} * spec.hidden_size;
  spec.shard.is_first_stage() ? model_.embed(pass, hidden)
                              : pass.run(ReceiveOp{hidden, hidden_values});
  if (rehearsed != Layers::kOneOfEachKind) {
    run_layers(pass, step.splices, hidden);
  } else {
    for (const int layer : layers_of_each_kind_) model_.run_layers(pass, hidden, layer, layer + 1);
  }
  spec.shard.is_last_stage() ? issue_picks(pass, hidden, extent.picks)
                             : pass.run(SendOp{hidden, hidden_values});
  return scratch.highest_used_bytes();
}

void Runner::run_layers(Pass& pass, std::span<const EmbeddingSplice> splices, Bf16* hidden) const {
  auto [layer, end_layer] = model_.spec().own_layers();
  if (!splices.empty() && model_.spec().shard.is_first_stage()) {
    PLIMSOLL_CHECK(images_.has_value() && shape_.images.has_value());
    images_->splice(pass, splices, 0, hidden);
    for (; layer + 1 < shape_.images->tower.output_count; ++layer) {
      model_.run_layers(pass, hidden, layer, layer + 1);
      images_->splice(pass, splices, layer + 1, hidden);
    }
  }
  model_.run_layers(pass, hidden, layer, end_layer);
}

// In slices, so that scoring a long prompt takes no more memory than a short one.
void Runner::issue_picks(Pass& pass, const Bf16* hidden, int pick_count) {
  const ModelSpec& spec = model_.spec();
  for (int first = 0; first < pick_count; first += shape_.logit_rows) {
    const Arena::Scope scope(pass.scratch());
    const int count = std::min(shape_.logit_rows, pick_count - first);
    Bf16* const picked = pass.scratch().take<Bf16>(int64_t{count} * spec.hidden_size);
    auto* const logits = pass.scratch().take<float>(int64_t{count} * spec.vocabulary_size);
    pass.run(GatherOp{hidden, spec.hidden_size, first, count, picked});
    model_.compute_logits(pass, picked, count, logits);
    pass.run(PickOp{logits, spec.vocabulary_size, first, count});
  }
}

}  // namespace plimsoll
