#include "engine/fake_runner.h"

#include <algorithm>

#include "device/sampling_math.h"

namespace plimsoll::simulation {

namespace {

void check_mask(const Batch& batch, const Pick& pick, const Script& script) {
  std::optional<Mask> mask;
  if (pick.first_mask_word != Pick::kNone) {
    mask = {batch.masks.at(pick.first_mask_word), batch.masks.at(pick.first_mask_word + 1)};
  }
  if (script.changing_masks ? mask != script.mask_at(pick.position) : mask.has_value()) {
    violate("sequence {} has the wrong mask at {}", script.id, pick.position);
  }
}

}  // namespace

std::byte* FakeMapper::reserve_addresses(int64_t bytes) {
  return reinterpret_cast<std::byte*>(std::exchange(next_address_, next_address_ + bytes));
}

bool FakeMapper::map(std::byte* address, int64_t bytes) {
  if (refuses()) return false;
  PLIMSOLL_CHECK(pieces_.emplace(address, Piece{bytes}).second);
  mapped_bytes_ += bytes;
  return true;
}

void FakeMapper::unmap(std::byte* address, int64_t bytes) {
  PLIMSOLL_CHECK(pieces_.at(address).bytes == bytes);
  pieces_.erase(address);
  mapped_bytes_ -= bytes;
}

Page& FakeMapper::page_at(std::byte* address, int64_t bytes) {
  auto piece = pieces_.upper_bound(address);
  if (piece != pieces_.begin()) {
    auto& [start, contents] = *--piece;
    if (address + bytes <= start + contents.bytes) return contents.pages[address];
  }
  violate("a step names a page that is not mapped");
}

FakeRunner::FakeRunner(const RunnerShape& shape, FakeMapper& mapper, const Claim& device_claim,
                       const Claim& host_claim)
    : shape_(shape),
      mapper_(mapper),
      cache_(mapper, device_claim, host_claim, shape.cache_groups),
      scratch_(mapper, device_claim, Account::kScratch, shape.scratch_tiers.back().bytes),
      slots_(shape.limits.segments, Pick::kNone) {
  if (shape.images) tower_.emplace(*shape.images, mapper, device_claim);
}

bool FakeRunner::set_scratch_tiers(int tiers) {
  if (tiers < scratch_tiers_) {
    if (!queue_.empty()) violate("scratch is unmapped under a step in flight");
    scratch_.unmap_from(tiers == 0 ? 0 : shape_.scratch_tiers[tiers - 1].bytes);
    scratch_tiers_ = tiers;
    std::ranges::fill(slots_, Pick::kNone);
  }
  for (; scratch_tiers_ < tiers; ++scratch_tiers_) {
    const int64_t bytes = shape_.scratch_tiers[scratch_tiers_].bytes;
    if (scratch_.grow_to(bytes) != MapResult::kMapped) return false;
  }
  return true;
}

MappingReport FakeRunner::apply(const MemoryChange& change) {
  for (const SlabId slab : change.unmap) cache_.unmap(slab);
  MappingReport report;
  report.was_refused = !set_scratch_tiers(change.scratch_tiers.value_or(scratch_tiers_));
  report.scratch_tiers = scratch_tiers_;
  if (tower_) {
    if (change.has_image_store == false && !queue_.empty())
      violate("the image store is unmapped under a step in flight");
    if (change.has_image_store)
      report.was_refused |= !tower_->try_set_mapped(*change.has_image_store);
    report.has_image_store = tower_->is_mapped();
  }
  for (const SlabId slab : change.map) {
    if (cache_.map(slab) != MapResult::kMapped) {
      report.was_refused = true;
      break;
    }
    ++report.mapped_slabs;
  }
  return report;
}

void FakeRunner::launch(const Step& step, std::vector<const Script*> scripts) {
  PLIMSOLL_CHECK(scripts.size() == step.batch.segments.size());
  check_limits(step.batch);
  // A device runs steps in order, so the store holds now what it will hold then.
  if (tower_) {
    tower_->run(step, scripts,
                scratch_tiers_ == 0 ? 0 : shape_.scratch_tiers[scratch_tiers_ - 1].image_tokens);
  }
  queue_.push_back({step, std::move(scripts)});
}

void FakeRunner::check_limits(const Batch& batch) const {
  const BatchLimits& limits = shape_.limits;
  int64_t pages = 0;
  for (const PageTable& table : batch.page_tables) pages += std::ssize(table.pages);
  if (std::ssize(batch.segments) > limits.segments || pages > limits.pages ||
      std::ssize(batch.edits) > limits.edits) {
    violate("a step has {} segments, {} pages and {} edits, beyond its limits",
            batch.segments.size(), pages, batch.edits.size());
  }
  if (std::ssize(batch.masks) > limits.mask_words) violate("a step has too many masks");
  if (scratch_tiers_ == 0 ||
      std::ssize(batch.tokens) > shape_.scratch_tiers[scratch_tiers_ - 1].rows) {
    violate("a step of {} rows has {} tiers of scratch", batch.tokens.size(), scratch_tiers_);
  }
}

std::vector<PickResult> FakeRunner::wait() {
  const Launched launched = std::move(queue_.front());
  queue_.pop_front();
  for (const BlockCopy& copy : launched.step.copies) {
    const CacheGroup& group = shape_.cache_groups[copy.group];
    for (const int layer : group.layers) {
      page_of(layer, group.page_of(copy.to)) = page_of(layer, group.page_of(copy.from));
    }
  }
  check_rows(launched);

  // All write before any reads, so two sequences that were given one block spoil each other.
  const Batch& batch = launched.step.batch;
  for (const Phase phase : {Phase::kWrite, Phase::kRead}) {
    for (int segment = 0; segment < std::ssize(batch.segments); ++segment) {
      for (int layer = 0; layer < std::ssize(cache_.layer_pages()); ++layer) {
        visit_cache(launched, segment, layer, phase);
      }
    }
  }

  std::vector<PickResult> results;
  int last_row = -1;
  for (const Pick& pick : batch.picks) {
    if (pick.row <= std::exchange(last_row, pick.row) || pick.row >= std::ssize(batch.tokens)) {
      violate("picks are out of order, or beyond the rows");
    }
    const auto segment =
        std::prev(std::ranges::upper_bound(batch.segments, pick.row, {}, &Segment::first_row));
    results.push_back(run_pick(batch, pick, *launched.scripts[segment - batch.segments.begin()],
                               batch.positions[pick.row].axes[0] + 1));
  }
  return results;
}

void FakeRunner::check_rows(const Launched& launched) const {
  const Batch& batch = launched.step.batch;
  int row = 0;
  for (size_t index = 0; index < batch.segments.size(); ++index) {
    const Segment& segment = batch.segments[index];
    const Script& script = *launched.scripts[index];
    if (segment.first_row != row || segment.row_count < 1) violate("segments do not tile the rows");
    for (int position = segment.cached_tokens; row < segment.first_row + segment.row_count;
         ++row, ++position) {
      const TokenId token =
          batch.tokens[row] < 0 ? slots_.at(~batch.tokens[row]) : batch.tokens[row];
      if (token != script.tokens.at(position) ||
          std::ranges::count(batch.positions[row].axes, position) != 3) {
        violate("sequence {} is fed the wrong token or position at {}", script.id, position);
      }
    }
  }
  if (row != std::ssize(batch.tokens)) violate("a row is in no segment");
}

Page& FakeRunner::page_of(int layer, int32_t page) {
  const auto [group, base, format] = cache_.layer_pages()[layer];
  const int64_t page_bytes = shape_.cache_groups[group].cache.page_bytes();
  return mapper_.page_at(base + page * page_bytes, page_bytes);
}

void FakeRunner::visit_cache(const Launched& launched, int segment, int layer, Phase phase) {
  const int group = cache_.layer_pages()[layer].cache_group;
  const LayerCache& cache = shape_.cache_groups[group].cache;
  const PageTable& table = launched.step.batch.page_tables[group];
  const Script& script = *launched.scripts[segment];
  const int start = launched.step.batch.segments[segment].cached_tokens;
  const int end = start + launched.step.batch.segments[segment].row_count;

  const auto block_at = [&](int block) {
    const int index = table.offsets[segment] + block - table.first_blocks[segment];
    if (index < table.offsets[segment] || index >= table.offsets[segment + 1]) {
      violate("the page table of sequence {} lacks block {}", script.id, block);
    }
    return page_of(layer, table.pages[index]).data();
  };
  const uint64_t* const hashes = script.prefix_hashes.data();
  const auto visit = [&](uint64_t& place, int position, Phase action) {
    if (action == Phase::kWrite) place = hashes[position] + layer;
    if (place != hashes[position] + layer) {
      violate("sequence {} reads something else than its token {} in layer {}", script.id, position,
              layer);
    }
  };

  if (cache.kind == CacheKind::kState) {
    const int pages = table.offsets[segment + 1] - table.offsets[segment];
    if (pages > 2) violate("sequence {} has {} pages of state", script.id, pages);
    // A snapshot must outlast the step, as other segments may read it at any time.
    if (start > 0 && (phase == Phase::kWrite || pages == 2)) {
      visit(*block_at(0), start - 1, Phase::kRead);
    }
    visit(*block_at(pages - 1), end - 1, phase);
    return;
  }
  const int window = cache.shape.window_tokens;
  const int first_seen = window == 0 ? 0 : std::max(start - window + 1, 0);
  uint64_t* places = nullptr;
  for (int position = phase == Phase::kWrite ? start : first_seen; position < end; ++position) {
    if (places == nullptr || position % kBlockTokens == 0)
      places = block_at(position / kBlockTokens);
    visit(places[position % kBlockTokens], position, phase);
  }
}

// The rank carries the position, so that the reader can tell which row was scored.
PickResult FakeRunner::run_pick(const Batch& batch, const Pick& pick, const Script& script,
                                int position) {
  PickResult result;
  result.token = pick.known_token;
  result.rank = position;
  if (pick.known_token == Pick::kNone) {
    check_edits(batch, pick, script);
    check_mask(batch, pick, script);
    result.token = sample_token(script.prefix_hashes[position - 1], pick.seed, pick.position);
    slots_.at(pick.slot) = result.token;
  }
  return result;
}

void FakeRunner::check_edits(const Batch& batch, const Pick& pick, const Script& script) const {
  EditTable table{};
  uint64_t edited_tokens = 0;
  for (int index = pick.first_edit; index < pick.first_edit + pick.edit_count; ++index) {
    const LogitEdit& edit = batch.edits.at(index);
    if ((edited_tokens >> edit.token & 1) != 0) violate("a token has two edits");
    edited_tokens |= uint64_t{1} << edit.token;
    table[edit.token] = edit;
  }
  if (pick.slot_is_uncounted != 0) {
    LogitEdit& edit = table.at(slots_.at(pick.slot));
    edit = counted_once_more(edit);
  }
  const EditTable expected = script.edits_at(pick.position);
  for (TokenId token = 0; token < kVocabularySize; ++token) {
    if (table[token].output_count != expected[token].output_count ||
        table[token].bias != expected[token].bias) {
      violate("sequence {} has the wrong edit for token {} at {}", script.id, token, pick.position);
    }
  }
}

}  // namespace plimsoll::simulation
