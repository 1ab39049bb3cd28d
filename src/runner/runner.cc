#include "runner/runner.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "runner/layer_kinds.h"
#include "runner/weight_loader.h"

namespace plimsoll {
namespace {

StreamSpec stream_spec_of(const Model& model, const RunnerShape& shape) {
  StreamSpec spec{.limits = shape.limits,
                  .layer_count = model.spec().layer_count(),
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
    if (tensor.use == TensorUse::kLookup) continue;
    const auto tensor_bytes = static_cast<double>(sizing.matrix_bytes(matrix_of(tensor)));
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
  apply(undo);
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
  for (const SlabId slab : change.map) {
    if (!succeeds(cache_.map(slab))) break;
    if (takes_eagerly_) touch_pages(cache_.memory(slab));
    ++report.mapped_slabs;
  }
  return report;
}

void Runner::launch(const Step& step) {
  for (const BlockCopy& block : step.copies) cache_.copy(*stream_, block);
  stream_->launch(step.batch, step.splices.empty(),
                  [&](StepExtent extent) { issue(step, extent, Layers::kAll); });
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

int64_t Runner::issue(const Step& step, StepExtent extent, Layers layers) {
  const ModelSpec& spec = model_.spec();
  Arena scratch(scratch_.base(), scratch_.mapped_bytes());
  scratch.take(stream_footprint_.storage_bytes);
  Pass pass(*stream_, device_.sizing(), scratch, weights_.matrices(), cache_.layer_pages(),
            extent.rows);

  Bf16* const hidden = pass.take_activations(spec.hidden_size);
  model_.embed(pass, hidden);
  const int64_t row_bytes = spec.hidden_size * int64_t{sizeof(Bf16)};
  for (const EmbeddingSplice& splice : step.splices) {
    stream_->copy(reinterpret_cast<std::byte*>(hidden) + splice.first_row * row_bytes,
                  reinterpret_cast<const std::byte*>(splice.device_address),
                  splice.row_count * row_bytes);
  }
  if (layers == Layers::kAll) {
    model_.run_layers(pass, hidden, 0, spec.layer_count());
  } else {
    for (const int layer : layers_of_each_kind_) model_.run_layers(pass, hidden, layer, layer + 1);
  }
  issue_picks(pass, hidden, extent.picks);
  return scratch.highest_used_bytes();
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
