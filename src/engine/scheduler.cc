#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {
namespace {

SequenceId id_of(const Sequence* sequence) {
  return sequence->spec.id;
}

// Such a sequence holds nobody up. Room for masks goes to the oldest, so its turn comes.
bool is_held_by_mask(const Sequence& sequence, int free_mask_words) {
  return sequence.awaits_mask() || std::ssize(sequence.mask) > free_mask_words;
}

}  // namespace

Scheduler::Scheduler(const RunnerShape& shape, bool shares_prefixes, const SnapshotSpacing& spacing,
                     StepSize step_size)
    : limits_(shape.limits),
      stages_(shape.stages),
      step_size_(step_size),
      cache_(shape.cache_groups, shares_prefixes, spacing),
      memory_(cache_, shape.scratch_tiers, shape.images ? shape.images->store_bytes : 0),
      outlook_(cache_),
      image_shape_(shape.images),
      images_(shape.images.value_or(ImageShape())) {
  for (int slot = limits_.segments - 1; slot >= 0; --slot) free_slots_.push_back(slot);
  step_.batch.page_tables.resize(shape.cache_groups.size());
}

void Scheduler::add(SequenceSpec spec) {
  const SequenceId id = spec.id;
  const auto [place, is_new] = sequences_.try_emplace(id, std::move(spec));
  PLIMSOLL_CHECK(is_new);
  Sequence& sequence = place->second;
  if (image_shape_ && image_shape_->has_grid_positions) {
    sequence.positions = TokenPositions(sequence.spec.pieces, image_shape_->tower);
  }
  waiting_.emplace(id, &sequence);
}

void Scheduler::remove(SequenceId id) {
  Sequence& sequence = sequences_.at(id);
  sequence.is_removed = true;
  if (sequence.steps_in_flight > 0) return;
  if (waiting_.erase(id) == 0) {
    outlook_.record_reply(sequence.output_tokens());
    stop_running(sequence);
  }
  sequences_.erase(id);
  if (!sequences_.empty()) return;
  outlook_.forget_replies();
  images_.begin_round();
}

void Scheduler::set_mask(SequenceId id, std::span<const uint32_t> mask, bool holds_for_good) {
  Sequence& sequence = sequences_.at(id);
  PLIMSOLL_CHECK(sequence.awaits_mask() && sequence.pending_samples == 0 && !mask.empty());
  sequence.mask = mask;
  sequence.mask_holds_for_good = holds_for_good;
}

bool Scheduler::awaits_masks() const {
  return std::ranges::any_of(sequences_,
                             [](const auto& entry) { return entry.second.awaits_mask(); });
}

std::optional<SequenceId> Scheduler::oldest() const {
  if (!running_.empty()) return id_of(running_.front());
  return waiting_.empty() ? std::nullopt : std::optional(waiting_.begin()->first);
}

bool Scheduler::is_running(SequenceId id) const {
  return std::ranges::binary_search(running_, id, {}, id_of);
}

std::vector<SequenceId> Scheduler::newest_step_ids() const {
  std::vector<SequenceId> ids;
  for (const Share& share : flights_.back().shares) ids.push_back(id_of(share.sequence));
  return ids;
}

const Step& Scheduler::next_step(const MemoryAllowance& allowance) {
  clear_step();
  // While blocks are being moved, their old places must be neither reused nor unmapped.
  if (!flights_.empty() && flights_.back().shares.empty()) return step_;
  list_image_needs();
  outlook_.look_from(running_, memory_.cache_capacity_bytes(allowance.headroom_bytes));
  const int step_rows = step_size_ == StepSize::kAdaptive
                            ? adapt_step_rows(limits_, running_, waiting_, outlook_)
                            : limits_.rows;
  if (plan_memory(allowance, step_rows) || is_worth_draining_for_masks()) return step_;

  const int64_t earlier_preemptions = preemptions_;
  Room room{std::min(memory_.step_rows(), step_rows), limits_.pages, limits_.edits,
            limits_.mask_words};
  std::vector<Share> shares;
  const Fitting fitting = choose_running(room, shares);
  if (fitting == Fitting::kMustDrain) return step_;
  if (fitting == Fitting::kAllFit) admit_waiting(room, shares, allowance.headroom_bytes < 0);
  // What preemption freed may be in the wrong group; the policy can move it.
  if (shares.empty() && preemptions_ > earlier_preemptions) return next_step(allowance);
  for (Share& share : shares) append_to_batch(share);
  images_.plan_tower(memory_.image_tokens(), step_.tower);
  if (step_.has_work()) flights_.push_back({std::move(shares)});
  return step_;
}

const Step& Scheduler::plan_giving_back(bool with_scratch) {
  clear_step();
  if (flights_.empty() || !flights_.back().shares.empty()) {
    memory_.plan_giving_back(with_scratch && flights_.empty(), step_.memory);
  }
  return step_;
}

const Step& Scheduler::suspend() {
  PLIMSOLL_CHECK(flights_.empty());
  while (!running_.empty()) preempt_youngest();
  step_ = Step();  // or its vectors would keep the room of the largest step so far
  step_.batch.page_tables.resize(cache_.group_count());
  return release_idle();
}

void Scheduler::forget_prefixes() {
  for (int group = 0; group < cache_.group_count(); ++group) cache_.pool(group).forget_all_keys();
  images_.forget_all();
}

const Step& Scheduler::take_all(int64_t headroom_bytes) {
  clear_step();
  memory_.plan_taking_all(headroom_bytes, step_.memory);
  return step_;
}

void Scheduler::record_mapping(const MappingReport& report) {
  memory_.record(step_.memory, report);
  if (!report.has_image_store) images_.forget_all();
}

const std::vector<Outcome>& Scheduler::complete_step(std::span<const PickResult> results) {
  outcomes_.clear();
  for (const Share& share : flights_.front().shares) {
    Sequence& sequence = *share.sequence;
    Outcome outcome{.id = sequence.spec.id,
                    .scores = results.first(share.scored_rows),
                    .sample = share.samples ? &results[share.scored_rows] : nullptr,
                    .cached_prompt_tokens = *sequence.first_cached_tokens};
    results = results.subspan(share.scored_rows + (share.samples ? 1 : 0));
    --sequence.steps_in_flight;
    if (sequence.is_removed) {
      remove(outcome.id);
      continue;
    }
    cache_.record_progress(sequence, share.end_token);
    sequence.has_prefilled |= share.end_token >= sequence.prompt_tokens;
    if (share.samples) {
      // What the device fed back, if it could pick no token.
      const TokenId token = std::max(outcome.sample->token, 0);
      sequence.tokens.push_back(token);
      sequence.spec.edits.count_output(token);
      --sequence.pending_samples;
    }
    outcome.is_exhausted = sequence.steps_in_flight == 0 && sequence.unscheduled_rows() == 0;
    outcomes_.push_back(outcome);
  }
  PLIMSOLL_CHECK(results.empty());
  flights_.pop_front();
  return outcomes_;
}

void Scheduler::abandon_steps() {
  for (; !flights_.empty(); flights_.pop_front()) {
    for (const Share& share : flights_.front().shares) {
      PLIMSOLL_CHECK(share.sequence->is_removed);
      --share.sequence->steps_in_flight;
      remove(share.sequence->spec.id);
    }
  }
}

// The vectors keep their memory, which is bounded by the limits.
void Scheduler::clear_step() {
  step_.memory = {};
  step_.copies.clear();
  step_.tower = {};
  step_.splices.clear();
  Batch& batch = step_.batch;
  batch.tokens.clear();
  batch.positions.clear();
  batch.segments.clear();
  batch.picks.clear();
  batch.edits.clear();
  batch.masks.clear();
  for (PageTable& table : batch.page_tables) {
    table.pages.clear();
    table.offsets.resize(1);
    table.first_blocks.clear();
  }
}

void Scheduler::list_image_needs() {
  if (!image_shape_) return;
  images_.begin_round();
  for (const Sequence* const sequence : running_) {
    const std::vector<PromptPiece>& pieces = sequence->spec.pieces;
    const int token = sequence->scheduled_tokens;
    if (!sequence->is_removed && !pieces.empty() && token < pieces.back().end_token()) {
      images_.add_needs(*sequence, token);
    }
  }
  for (const auto& [id, sequence] : waiting_) {
    if (sequence->spec.pieces.empty() || waits_for_leader(*sequence)) continue;
    // What the prefix cache has of it needs no image.
    sequence->awaits_image = !images_.wants_more_needs() ||
                             !images_.add_needs(*sequence, cache_.resumable_tokens(*sequence));
  }
}

int Scheduler::next_rows(const Sequence& sequence, int most_rows) const {
  const int start = sequence.scheduled_tokens;
  const int rows = images_.ready_rows(sequence, std::min(sequence.unscheduled_rows(), most_rows));
  const bool is_last = rows == sequence.unscheduled_rows();
  return sequence.snapshots.chunk_end(start, start + rows, is_last) - start;
}

Demand Scheduler::forecast(int step_rows) const {
  Demand demand{.images = images_.demand(running_.empty() ? std::nullopt : oldest())};
  BlockCounts blocks(cache_.group_count());
  for (const Sequence* const sequence : running_) {
    const int rows = images_.ready_rows(
        *sequence, std::min(sequence->unscheduled_rows(), step_rows - demand.rows));
    if (rows == 0) continue;
    cache_.add_running_demand(*sequence, rows, blocks);
    demand.rows += rows;
    if (demand.oldest.empty()) demand.oldest = blocks;
  }
  demand.running = blocks;
  demand.next_admission = demand.all_admissions = blocks;
  int sequences = running_count();
  for (auto next = waiting_.begin();
       next != waiting_.end() && sequences < limits_.segments && demand.rows < step_rows; ++next) {
    if (next->second->awaits_mask() || next->second->awaits_image ||
        waits_for_leader(*next->second)) {
      continue;
    }
    cache_.add_waiting_demand(*next->second, step_rows, blocks);
    demand.rows += std::min(next->second->length(), step_rows - demand.rows);
    demand.all_admissions = blocks;
    cache_.add_spare_demand(sequences, demand.all_admissions);
    if (sequences++ == running_count()) demand.next_admission = demand.all_admissions;
  }
  for (const Sequence* const sequence : running_) {
    if (sequence->unscheduled_rows() > 0)
      cache_.add_snapshot_demand(*sequence, demand.all_admissions);
  }
  if (running_.empty()) demand.running = demand.next_admission;
  if (demand.oldest.empty()) demand.oldest = demand.running;
  return demand;
}

// True when the step is decided: it changes memory, moves blocks, or waits to do so.
bool Scheduler::plan_memory(const MemoryAllowance& allowance, int step_rows) {
  while (true) {
    const MemoryPolicy::Obstacle obstacle =
        memory_.plan(forecast(step_rows), allowance, step_.memory);
    if (!step_.memory.empty()) return true;
    if (!obstacle.group_to_compact && !(obstacle.must_preempt && running_.size() > 1)) return false;
    if (!flights_.empty()) return true;
    if (obstacle.group_to_compact) {
      cache_.compact(*obstacle.group_to_compact, running_, step_.copies);
      if (step_.copies.empty()) return false;  // a slab is idle already, and of no use to others
      flights_.emplace_back();
      return true;
    }
    preempt_youngest();
  }
}

Scheduler::Fitting Scheduler::choose_running(Room& room, std::vector<Share>& shares) {
  Fitting fitting = Fitting::kAllFit;
  auto later_streams = static_cast<int>(std::ranges::count_if(running_, &Sequence::is_decoding));
  int free_streams = most_streams_in_a_step();
  for (size_t index = 0; index < running_.size(); ++index) {
    Sequence& sequence = *running_[index];
    if (sequence.is_decoding()) --later_streams;
    // The last stage samples a token, so the first learns of it only through the host.
    if (stages_ > 1 && sequence.pending_samples > 0) continue;
    // A prompt leaves rows for the streams that have overtaken it, but keeps half.
    const int rows = next_rows(sequence, room.rows - std::min(later_streams, room.rows / 2));
    if (rows == 0 || is_held_by_mask(sequence, room.mask_words)) continue;
    if (sequence.is_decoding() && free_streams-- <= 0) continue;
    while (!cache_.try_extend(sequence, rows)) {
      if (index + 1 == running_.size()) return Fitting::kSomeWait;
      // A victim's blocks are free only once no step names them.
      if (!flights_.empty()) return Fitting::kMustDrain;
      preempt_youngest();
      fitting = Fitting::kSomeWait;
    }
    if (!try_take(room, sequence, rows)) return Fitting::kSomeWait;
    shares.push_back({&sequence, rows});
  }
  return fitting;
}

void Scheduler::admit_waiting(Room& room, std::vector<Share>& shares, bool is_overdrawn) {
  for (auto next = waiting_.begin();
       next != waiting_.end() && !free_slots_.empty() && room.rows > 0;) {
    // The next step would preempt a second sequence to repay the overdraft.
    if (is_overdrawn && !running_.empty()) return;
    Sequence& sequence = *next->second;
    if (is_held_by_mask(sequence, room.mask_words) || sequence.awaits_image ||
        waits_for_leader(sequence)) {
      ++next;
      continue;
    }
    // Nobody overtakes, or a long prompt could wait for ever.
    if (!outlook_.has_room_for(sequence) && !running_.empty()) return;
    if (!cache_.try_admit(sequence, room.rows, running_count())) return;
    // Until its first step it would pin a snapshot, which the oldest sequence may need the room of.
    const int rows = next_rows(sequence, room.rows);
    if (rows == 0 || !try_take(room, sequence, rows)) return cache_.release(sequence);
    next = waiting_.erase(next);
    outlook_.add(sequence);
    running_.insert(std::ranges::lower_bound(running_, sequence.spec.id, {}, id_of), &sequence);
    sequence.slot = free_slots_.back();
    free_slots_.pop_back();
    if (!sequence.first_cached_tokens) {
      sequence.first_cached_tokens = sequence.scheduled_tokens;
      if (!sequence.spec.leader) cached_prompt_tokens_ += sequence.scheduled_tokens;
    }
    shares.push_back({&sequence, rows});
  }
}

bool Scheduler::try_take(Room& room, const Sequence& sequence, int rows) const {
  const Room left{room.rows - rows, room.pages - cache_.page_count(sequence, rows),
                  room.edits - sequence.spec.edits.size(),
                  room.mask_words - static_cast<int>(sequence.mask.size())};
  if (left.pages < 0 || left.edits < 0) return false;
  room = left;
  return true;
}

// Each stage is kept busy with a share of them.
int Scheduler::most_streams_in_a_step() const {
  return ceil_div(static_cast<int>(std::ranges::count_if(running_, &Sequence::is_decoding)),
                  stages_);
}

// A step that is queued behind another lacks that one's masked sequences, which then run at half
// speed. Where they are many, that costs more than the overlap gains.
bool Scheduler::is_worth_draining_for_masks() const {
  constexpr int kOneIn = 5;
  if (flights_.empty() || stages_ > 1) return false;
  const auto left_out = std::ranges::count_if(flights_.back().shares, [](const Share& share) {
    return share.sequence->awaits_mask() && share.sequence->unscheduled_rows() > 0;
  });
  return left_out > 0 && left_out * kOneIn >= running_count();
}

bool Scheduler::waits_for_leader(const Sequence& sequence) const {
  if (!sequence.spec.leader) return false;
  const auto leader = sequences_.find(*sequence.spec.leader);
  return leader != sequences_.end() && !leader->second.has_prefilled;
}

void Scheduler::append_to_batch(Share& share) {
  Sequence& sequence = *share.sequence;
  Batch& batch = step_.batch;
  const auto first_row = static_cast<int>(batch.tokens.size());
  share.end_token = sequence.scheduled_tokens + share.rows;
  batch.segments.push_back({first_row, share.rows, sequence.scheduled_tokens});
  for (int token = sequence.scheduled_tokens; token < share.end_token; ++token) {
    const bool is_known = token < std::ssize(sequence.tokens);
    batch.tokens.push_back(is_known ? sequence.tokens[token] : token_in_slot(sequence.slot));
    batch.positions.push_back(sequence.positions.of(token));
  }
  images_.append_splices(sequence, share.rows, first_row, step_);
  cache_.take_snapshot_if_due(sequence);
  cache_.append_pages(sequence, share.rows, batch.page_tables);
  append_picks(share, first_row);
  sequence.scheduled_tokens = share.end_token;
  ++sequence.steps_in_flight;
}

void Scheduler::append_picks(Share& share, int first_row) {
  Sequence& sequence = *share.sequence;
  const SequenceSpec& spec = sequence.spec;
  Batch& batch = step_.batch;
  const int row_of_token_0 = first_row - sequence.scheduled_tokens;
  for (; sequence.is_scoring() && sequence.scored_rows < share.end_token; ++sequence.scored_rows) {
    batch.picks.push_back({.row = row_of_token_0 + sequence.scored_rows,
                           .known_token = sequence.tokens[sequence.scored_rows + 1],
                           .top_count = *spec.prompt_top_count});
    ++share.scored_rows;
  }
  share.samples =
      share.end_token == sequence.length() && sequence.output_tokens() < spec.max_output_tokens;
  if (!share.samples) return;

  Pick& pick = batch.picks.emplace_back(spec.sampling);
  pick.row = first_row + share.rows - 1;
  pick.position = share.end_token;
  pick.slot = sequence.slot;
  pick.slot_is_uncounted = sequence.pending_samples > 0 && spec.edits.counts_outputs() ? 1 : 0;
  pick.first_edit = static_cast<int32_t>(batch.edits.size());
  pick.edit_count = spec.edits.size();
  spec.edits.append_to(batch.edits, sequence.output_tokens() < spec.min_output_tokens);
  if (!sequence.mask.empty()) {
    pick.first_mask_word = static_cast<int32_t>(batch.masks.size());
    batch.masks.insert(batch.masks.end(), sequence.mask.begin(), sequence.mask.end());
    if (!sequence.mask_holds_for_good) sequence.mask = {};
  }
  ++sequence.pending_samples;
}

// It starts again from what the prefix cache has kept of it.
void Scheduler::preempt_youngest() {
  Sequence& sequence = *running_.back();
  stop_running(sequence);
  waiting_.emplace(sequence.spec.id, &sequence);
  ++preemptions_;
}

void Scheduler::stop_running(Sequence& sequence) {
  cache_.release(sequence);
  running_.erase(std::ranges::lower_bound(running_, sequence.spec.id, {}, id_of));
  free_slots_.push_back(std::exchange(sequence.slot, Pick::kNone));
}

}  // namespace plimsoll
