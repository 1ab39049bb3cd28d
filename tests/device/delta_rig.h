#pragma once

#include <vector>

#include "device/attention_rig.h"
#include "device/delta_reference.h"

namespace plimsoll {

struct DeltaSpec {
  DeltaShape shape;
  // The heads' decay_logs lie evenly between these. At 0 a state halves with every token.
  float lowest_decay_log = -4;
  float highest_decay_log = -1;
  float key_variety = 1;  // at 0, all tokens have the same query and key
  std::vector<LayerSpec> attention;
};

// Sequences that grow through a Gated DeltaNet layer, after any attention layers. All steps use the
// same buffers, so that they can be replayed.
class DeltaRig : private AttentionRig {
 public:
  DeltaRig(Device& device, const DeltaSpec& spec, int sequence_count);

  // The sequence's next segment starts from its page, and leaves its state in another.
  void move_on(int sequence) { sequences_[sequence].moves_on = true; }
  // Adds a sequence that starts from the other's page. Both move on.
  void fork(int sequence);

  // The DeltaNet layer's output.
  std::vector<Bf16> run(const std::vector<Chunk>& chunks);
  // Runs one step and compares it with the reference.
  void check(const std::vector<Chunk>& chunks, bool repeatable = false);
  // Neither pages that were left behind, nor those never given out.
  void expect_other_pages_untouched();

 private:
  static constexpr int kPages = 24;

  struct Sequence {
    DeltaReference reference;
    int32_t page;
    bool moves_on = false;
  };

  struct LeftPage {
    int32_t page;
    std::vector<std::byte> bytes;
  };

  std::byte* address_of(int32_t page) const { return op_.pages + page * op_.shape.page_bytes(); }
  int32_t take_page();
  Batch batch_with_states(const std::vector<Chunk>& chunks);
  template <typename T>
  void fill(const T* buffer, const std::vector<T>& table, const Batch& batch);
  std::vector<Bf16> launch(const Batch& batch, bool repeatable);

  DeltaWeights weights_;
  std::vector<Bf16> qkvz_table_;
  std::vector<float> gates_table_;
  DeltaOp op_;
  std::byte* workspace_ = nullptr;
  std::vector<std::pair<AttentionOp, std::byte*>> attention_calls_;
  std::vector<Sequence> sequences_;
  std::vector<LeftPage> left_pages_;
  int32_t free_page_count_ = kPages;
};

}  // namespace plimsoll
