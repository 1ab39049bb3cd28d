#include "engine/simulation.h"

#include <algorithm>

#include "engine/fake_runner.h"
#include "engine/scenario.h"
#include "engine/scheduler.h"

namespace plimsoll::simulation {
namespace {

constexpr int64_t kPoolBytes = 64 * kGiB;
constexpr int kMostTicks = 200'000;
constexpr int kMostStepsWithoutRows = 200;

class Simulation {
 public:
  Simulation(uint64_t seed, Tally& tally) : tally_(tally), dice_(seed) {}

  void run() {
    change_limit();
    if (dice_.one_in(6)) {
      change_memory(scheduler_.take_all(claim_.available_bytes()));
      ++tally_["reserves"];
    }
    run_storm();

    mapper_.refuses = [] { return false; };
    set_limit(scenario_.floor_bytes);
    // Every refused caller of a full engine asks for this.
    const bool is_pestered = dice_.one_in(4);
    for (int tick = 0; !open_.empty() || scheduler_.steps_in_flight() > 0; ++tick) {
      if (tick == kMostTicks) violate("{} sequences never end", open_.size());
      if (is_pestered && tick % 4 == 0) change_memory(scheduler_.give_back());
      advance();
    }
    change_memory(scheduler_.give_back());
    if (mapper_.mapped_bytes() != 0 || host_claim_.used_bytes() != 0 || scheduler_.oldest()) {
      violate("{} bytes or a sequence are left at the end", mapper_.mapped_bytes());
    }
    tally_["preemptions"] += scheduler_.preemptions();
    tally_["tokens found by prefix"] += scheduler_.cached_prompt_tokens();
  }

 private:
  struct Progress {
    int scheduled_tokens = 0;
    int scored_tokens = 0;
    int output_tokens = 0;
    bool has_started = false;
    Mask mask{};
    bool mask_holds_for_good = false;
    std::optional<int> ticks_until_mask;
  };

  void run_storm() {
    const int ticks_per_arrival = dice_.between(3, 40);
    if (dice_.one_in(2)) mapper_.refuses = [this] { return dice_.one_in(8); };
    for (int ticks = dice_.between(50, 500); ticks > 0; --ticks) {
      if (open_.size() < 16 && dice_.one_in(ticks_per_arrival)) arrive();
      if (!open_.empty() && dice_.one_in(40)) cancel();
      if (dice_.one_in(50)) change_limit();
      if (dice_.one_in(60)) {
        change_memory(scheduler_.give_back());
        ticks_without_reuse_ = 20;
      }
      if (dice_.one_in(400)) sleep_and_wake();
      if (dice_.one_in(700)) lose_steps();
      if (dice_.one_in(400)) scheduler_.forget_prefixes();
      advance();
    }
  }

  void sleep_and_wake() {
    while (scheduler_.steps_in_flight() > 0) complete_step();
    if (scheduler_.running_count() > 0) ++tally_["sleeps"];
    const Step& step = scheduler_.suspend();
    change_memory(step);
    if (step.batch.picks.capacity() + step.batch.tokens.capacity() != 0) {
      violate("a step's room is kept asleep");
    }
    if (mapper_.mapped_bytes() != 0) violate("{} bytes are left asleep", mapper_.mapped_bytes());
    for (auto& [id, progress] : open_) progress.scheduled_tokens = 0;
  }

  void lose_steps() {
    while (!open_.empty()) end(open_.begin()->first);
    if (scheduler_.steps_in_flight() > 0) ++tally_["lost steps"];
    for (int step = 0; step < scheduler_.steps_in_flight(); ++step) runner_.wait();
    scheduler_.abandon_steps();
    sleep_and_wake();
  }

  void complete_step() {
    const std::vector<PickResult> results = runner_.wait();
    for (const Outcome& outcome : scheduler_.complete_step(results)) accept(outcome);
  }

  void arrive() {
    for (Script& script : roll_request(dice_, scenario_, scripts_by_id_)) {
      scripts_by_id_.push_back(&scripts_.emplace_back(std::move(script)));
      open_[scripts_.back().id] = {};
      scheduler_.add(scripts_.back().spec());
      ask_for_mask(scripts_.back());
    }
  }

  void ask_for_mask(const Script& script) {
    Progress& progress = open_[script.id];
    if (!script.changing_masks || progress.mask_holds_for_good) return;
    progress.mask = {};  // as if it were half filled
    progress.ticks_until_mask = dice_.one_in(8) ? dice_.between(1, 20) : 0;
  }

  // True if one is still to come.
  bool deliver_masks() {
    bool is_one_late = false;
    for (auto& [id, progress] : open_) {
      if (!progress.ticks_until_mask) continue;
      if ((*progress.ticks_until_mask)-- > 0) {
        is_one_late = true;
        continue;
      }
      const Script& script = *scripts_by_id_[id];
      const int position = static_cast<int>(script.prompt.size()) + progress.output_tokens;
      progress.ticks_until_mask.reset();
      progress.mask = script.mask_at(position);
      progress.mask_holds_for_good = script.mask_holds_for_good_at(position);
      scheduler_.set_mask(id, progress.mask, progress.mask_holds_for_good);
      if (progress.has_started && !scheduler_.is_running(id)) ++tally_["masks after preemption"];
    }
    return is_one_late;
  }

  void cancel() {
    const int place = dice_.between(0, static_cast<int>(open_.size()) - 1);
    const auto& [id, progress] = *std::next(open_.begin(), place);
    if (scheduler_.is_running(id)) {
      ++tally_[scheduler_.steps_in_flight() > 0 ? "cancellations in flight"
                                                : "cancellations between steps"];
    } else {
      ++tally_[progress.has_started ? "cancellations after preemption"
                                    : "cancellations in the queue"];
    }
    end(id);
  }

  void end(SequenceId id) {
    scheduler_.remove(id);
    open_.erase(id);
  }

  void change_limit() {
    const auto floor_mib = static_cast<int>(scenario_.floor_bytes / kMiB);
    const int most_mib[] = {floor_mib, floor_mib + 8, 2 * floor_mib, 5 * floor_mib};
    set_limit(kMiB * (dice_.one_in(6) ? dice_.between(0, floor_mib)
                                      : dice_.between(floor_mib, most_mib[dice_.between(0, 3)])));
  }

  // A neighbour's measured bytes are never refused, so this can overdraw the pool.
  void set_limit(int64_t bytes) {
    limit_bytes_ = bytes;
    neighbour_.correct(kPoolBytes - bytes);
    steps_without_rows_ = 0;
    if (claim_.available_bytes() < 0) ++tally_["overdrafts"];
  }

  void advance() {
    const bool is_a_mask_late = deliver_masks();
    decoder_.tick();
    MemoryAllowance allowance{claim_.available_bytes(), --ticks_without_reuse_ < 0};
    const bool is_backing_off = --ticks_without_growth_ >= 0;
    if (is_backing_off) allowance.headroom_bytes = std::min<int64_t>(allowance.headroom_bytes, 0);

    const SequenceId oldest = scheduler_.running_count() > 0 ? *scheduler_.oldest() : -1;
    const int64_t earlier_preemptions = scheduler_.preemptions();
    const Step& step = scheduler_.next_step(allowance);
    // Any other may have been preempted and admitted again within that one call.
    for (auto& [id, progress] : open_) {
      if (id != oldest && scheduler_.preemptions() > earlier_preemptions) {
        progress.scheduled_tokens = 0;
      }
    }
    if (oldest >= 0 && !scheduler_.is_running(oldest)) violate("the oldest sequence is preempted");
    if (step.batch.tokens.empty() && (step.has_work() || !step.memory.empty()) &&
        ++steps_without_rows_ > kMostStepsWithoutRows) {
      violate("memory is rearranged without end");
    }
    if (!step.memory.empty()) {
      change_memory(step);
      return;
    }
    decoder_.want(scheduler_.wanted_images());
    if (step.has_work()) {
      launch(step, oldest);
      if (scheduler_.steps_in_flight() < scenario_.steps_in_flight) return;
    }
    if (scheduler_.steps_in_flight() > 0) {
      complete_step();
    } else if (scheduler_.awaits_masks() != is_a_mask_late) {
      violate("the scheduler is wrong about the masks that are to come");
    } else if (!open_.empty() && !is_a_mask_late && !is_backing_off && !decoder_.is_busy() &&
               limit_bytes_ >= scenario_.floor_bytes) {
      violate("nothing runs, although the limit is {} and the floor {}", limit_bytes_,
              scenario_.floor_bytes);
    }
  }

  void change_memory(const Step& step) {
    if (step.has_work()) violate("a step that changes memory has work");
    const MappingReport report = runner_.apply(step.memory);
    scheduler_.record_mapping(report);
    if (claim_.used_bytes() != mapper_.mapped_bytes()) {
      violate("{} bytes are charged and {} mapped", claim_.used_bytes(), mapper_.mapped_bytes());
    }
    if (report.mapped_slabs > 0 && mapper_.mapped_bytes() > limit_bytes_) {
      violate("the cache grows to {} bytes, over the limit of {}", mapper_.mapped_bytes(),
              limit_bytes_);
    }
    auto account_bytes = ledger_.report().account_bytes;
    for (int index = 0; index < scheduler_.cache().group_count(); ++index) {
      const CacheGroup& group = scheduler_.cache().group(index);
      account_bytes[static_cast<size_t>(group.account())] -=
          scheduler_.cache().pool(index).slab_count() * group.slab_bytes;
    }
    for (const Account account : {Account::kKvCache, Account::kRecurrentState}) {
      if (account_bytes[static_cast<size_t>(account)] != 0) {
        violate("the pools count other slabs than are charged to {}", account_name(account));
      }
    }
    if (!report.was_refused) return;
    ++tally_["refusals"];
    ticks_without_growth_ = dice_.between(1, 6);
    steps_without_rows_ = 0;
  }

  void launch(const Step& step, SequenceId oldest) {
    std::vector<const Script*> scripts;
    for (const SequenceId id : scheduler_.newest_step_ids()) {
      const Segment& segment = step.batch.segments.at(scripts.size());
      if (!open_.contains(id)) violate("sequence {} is scheduled after its end", id);
      Progress& progress = open_[id];
      if (id == oldest && progress.scheduled_tokens > segment.cached_tokens) {
        violate("the oldest sequence starts again");
      }
      count_snapshots(step.batch, scripts.size(), progress);
      progress.scheduled_tokens = segment.cached_tokens + segment.row_count;
      progress.has_started = true;
      scripts.push_back(scripts_by_id_[id]);
    }
    if (!scripts.empty()) {
      steps_without_rows_ = 0;
      if (claim_.available_bytes() < 0 && scheduler_.running_count() > 1) {
        violate("{} sequences run on an overdraft", scheduler_.running_count());
      }
    }
    count(step);
    runner_.launch(step, std::move(scripts));
  }

  void count_snapshots(const Batch& batch, size_t segment, const Progress& progress) {
    const int start = batch.segments[segment].cached_tokens;
    for (size_t group = 0; group < batch.page_tables.size() && start > 0; ++group) {
      if (!scenario_.shape.cache_groups[group].holds_states()) continue;
      const std::vector<int32_t>& offsets = batch.page_tables[group].offsets;
      const bool has_two_pages = offsets[segment + 1] - offsets[segment] == 2;
      if (!progress.has_started) {
        ++tally_[has_two_pages ? "starts from a snapshot" : "snapshots taken over"];
      } else if (has_two_pages && start == progress.scheduled_tokens) {
        ++tally_["snapshots"];
      } else if (has_two_pages && progress.scheduled_tokens == 0) {
        ++tally_["snapshots used after preemption"];
      }
    }
  }

  void count(const Step& step) {
    ++tally_[step.copies.empty() ? "steps" : "compactions"];
    if (!step.splices.empty()) ++tally_["spliced steps"];
    if (step.tower.pieces.size() > 1) ++tally_["groups of several pieces"];
    if (step.tower.first_block > 0 && !step.batch.tokens.empty())
      ++tally_["rows between a tower's blocks"];
    for (const PageTable& table : step.batch.page_tables) {
      if (std::ranges::any_of(table.first_blocks, [](int block) { return block > 0; })) {
        ++tally_["window releases"];
      }
    }
    if (std::ssize(step.batch.masks) == scenario_.shape.limits.mask_words) ++tally_["full masks"];
    if (scheduler_.steps_in_flight() > 1 && scheduler_.awaits_masks()) {
      ++tally_["overlaps beside masks"];
    }
    if (std::ranges::any_of(step.batch.picks, &Pick::slot_is_uncounted))
      ++tally_["uncounted slots"];
  }

  void accept(const Outcome& outcome) {
    if (!open_.contains(outcome.id))
      violate("sequence {} has an outcome after its end", outcome.id);
    const Script& script = *scripts_by_id_[outcome.id];
    const auto prompt_tokens = static_cast<int>(script.prompt.size());
    Progress& progress = open_[outcome.id];
    for (const PickResult& score : outcome.scores) {
      if (score.rank != ++progress.scored_tokens || score.token != script.prompt.at(score.rank)) {
        violate("sequence {} scores token {} out of turn", script.id, score.rank);
      }
    }
    if (outcome.sample == nullptr && !outcome.is_exhausted) return;

    if (progress.scored_tokens != (script.scores_prompt ? prompt_tokens - 1 : 0)) {
      violate("sequence {} has {} scores when its reply starts", script.id, progress.scored_tokens);
    }
    if (outcome.sample != nullptr &&
        outcome.sample->token != script.tokens.at(prompt_tokens + progress.output_tokens++)) {
      violate("output {} of sequence {} is not what it is alone", progress.output_tokens,
              script.id);
    }
    if (outcome.is_exhausted != (progress.output_tokens == script.max_output_tokens)) {
      violate("sequence {} ends at the wrong token", script.id);
    }
    if (outcome.is_exhausted || progress.output_tokens == script.stop_after_tokens) {
      ++tally_[outcome.is_exhausted ? "full replies" : "early stops"];
      if (script.scores_prompt) ++tally_["scored prompts"];
      if (script.leader) ++tally_["siblings"];
      if (script.changing_masks) ++tally_["masked replies"];
      end(script.id);
    } else {
      ask_for_mask(script);
    }
  }

  Tally& tally_;
  Dice dice_;
  const Scenario scenario_ = roll_scenario(dice_);
  const Ledger ledger_{"the device", kPoolBytes};
  const Claim claim_ = ledger_.open_claim();
  const Claim host_claim_ = Ledger("the host", kPoolBytes).open_claim();
  Reservation neighbour_ = ledger_.open_claim().reserve(Account::kContext, 0);
  FakeDecoder decoder_{dice_};
  FakeMapper mapper_;
  FakeRunner runner_{scenario_.shape, mapper_, claim_, host_claim_};
  Scheduler scheduler_{scenario_.shape, scenario_.shares_prefixes, scenario_.spacing,
                       dice_.one_in(3) ? StepSize::kAlwaysFull : StepSize::kAdaptive};

  std::deque<Script> scripts_;
  std::vector<const Script*> scripts_by_id_;
  std::map<SequenceId, Progress> open_;
  int64_t limit_bytes_ = 0;
  int ticks_without_growth_ = 0;
  int ticks_without_reuse_ = 0;
  int steps_without_rows_ = 0;
};

}  // namespace

void simulate(uint64_t seed, Tally& tally) {
  Simulation(seed, tally).run();
}

}  // namespace plimsoll::simulation
