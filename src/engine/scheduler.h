#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/image_schedule.h"
#include "engine/memory_policy.h"
#include "engine/step_size.h"

namespace plimsoll {

// What one completed step brought one sequence.
struct Outcome {
  SequenceId id = 0;
  std::span<const PickResult> scores;  // of the next prompt tokens, in order
  const PickResult* sample = nullptr;
  int cached_prompt_tokens = 0;
  bool is_exhausted = false;  // it has all the tokens that it asked for
};

// Decides every step. It is a pure state machine, with no device, clock or thread, so a simulation
// can drive it through any history.
//
// Sequences are served oldest first. The oldest running one is never preempted, and can finish
// whenever the allowance reaches the plan's floor. A block is released only once the last step that
// names it has completed.
class Scheduler {
 public:
  Scheduler(const RunnerShape& shape, bool shares_prefixes, const SnapshotSpacing& spacing = {},
            StepSize step_size = StepSize::kAdaptive);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void add(SequenceSpec spec);
  // For a sequence that has finished or is cancelled. It has no further outcomes.
  void remove(SequenceId id);
  // For a sequence that awaits one, which it does at first and after each outcome with a sample.
  // `mask` stays unchanged until that sample's outcome, or if it holds for good, until the end.
  void set_mask(SequenceId id, std::span<const uint32_t> mask, bool holds_for_good);
  void forget_prefixes();

  // Each returned Step is valid until the next of these calls. One that changes memory has no
  // work, and is answered with record_mapping(). One with work is launched, and later answered
  // with complete_step(). With neither, nothing can go on until a step completes, a sequence,
  // a mask or an image's pixels arrive, or the allowance rises.
  const Step& next_step(const MemoryAllowance& allowance);
  // What no sequence is using. A waiting one keeps the scratch, where its image may be half
  // encoded.
  const Step& give_back() { return plan_giving_back(sequences_.empty()); }
  // Also what only waiting sequences hold.
  const Step& release_idle() { return plan_giving_back(running_.empty()); }
  const Step& take_all(int64_t headroom_bytes);
  // Sends every sequence back to waiting, and gives all memory back. No step may be in flight.
  const Step& suspend();

  void record_mapping(const MappingReport& report);
  // For the oldest step in flight. The outcomes point into `results`.
  const std::vector<Outcome>& complete_step(std::span<const PickResult> results);

  // Forgets the steps in flight, whose results will never come. Every sequence has been removed.
  void abandon_steps();

  int steps_in_flight() const { return static_cast<int>(flights_.size()); }
  int running_count() const { return static_cast<int>(running_.size()); }
  int waiting_count() const { return static_cast<int>(waiting_.size()); }
  int64_t preemptions() const { return preemptions_; }
  // Found by prefix when requests were first admitted.
  int64_t cached_prompt_tokens() const { return cached_prompt_tokens_; }
  std::optional<SequenceId> oldest() const;
  bool awaits_masks() const;
  // Those whose pieces should be decoded, most urgent first, as of the last next_step().
  std::vector<std::shared_ptr<PromptImage>> wanted_images() const {
    return images_.wanted_images();
  }
  int64_t encoded_image_tokens() const { return images_.encoded_tokens(); }
  // Whether it holds blocks.
  bool is_running(SequenceId id) const;
  // Whose segments the newest step in flight has, in order.
  std::vector<SequenceId> newest_step_ids() const;
  const CacheBook& cache() const { return cache_; }

 private:
  // One sequence's part of one step.
  struct Share {
    Sequence* sequence = nullptr;
    int rows = 0;
    int end_token = 0;
    int scored_rows = 0;
    bool samples = false;
  };
  struct Flight {
    std::vector<Share> shares;  // none for a step that only moves blocks or encodes images
  };
  // What is left of a step's limits.
  struct Room {
    int rows = 0;
    int pages = 0;
    int edits = 0;
    int mask_words = 0;
  };
  enum class Fitting { kAllFit, kSomeWait, kMustDrain };

  const Step& plan_giving_back(bool with_scratch);
  void clear_step();
  void list_image_needs();
  int next_rows(const Sequence& sequence, int most_rows) const;
  Demand forecast(int step_rows) const;
  bool plan_memory(const MemoryAllowance& allowance, int step_rows);
  Fitting choose_running(Room& room, std::vector<Share>& shares);
  void admit_waiting(Room& room, std::vector<Share>& shares, bool is_overdrawn);
  bool try_take(Room& room, const Sequence& sequence, int rows) const;
  int most_streams_in_a_step() const;
  bool is_worth_draining_for_masks() const;
  bool waits_for_leader(const Sequence& sequence) const;
  void append_to_batch(Share& share);
  void append_picks(Share& share, int first_row);
  void preempt_youngest();
  void stop_running(Sequence& sequence);

  BatchLimits limits_;
  int stages_;
  StepSize step_size_;
  CacheBook cache_;
  MemoryPolicy memory_;
  CacheOutlook outlook_;
  std::optional<ImageShape> image_shape_;
  ImageSchedule images_;
  std::map<SequenceId, Sequence> sequences_;
  std::map<SequenceId, Sequence*> waiting_;
  std::vector<Sequence*> running_;  // oldest first
  std::vector<int> free_slots_;
  std::deque<Flight> flights_;
  Step step_;
  std::vector<Outcome> outcomes_;
  int64_t preemptions_ = 0;
  int64_t cached_prompt_tokens_ = 0;
};

}  // namespace plimsoll
