#pragma once

#include <memory>
#include <vector>

#include "engine/image_book.h"
#include "engine/memory_policy.h"
#include "engine/sequence.h"
#include "runner/step.h"

namespace plimsoll {

// The scheduler's part that decides which images are decoded and encoded when.
//
// Before each step it lists the pieces that sequences will reach next, most urgent first. A
// sequence goes as far as its pieces are encoded. The first need may overwrite all others, and the
// store holds the largest piece, so some sequence can always go on.
class ImageSchedule {
 public:
  explicit ImageSchedule(const ImageShape& shape) : shape_(shape), book_(shape.store_rows) {}

  void begin_round();
  bool wants_more_needs() const;
  // For a sequence that will go on from that token. Says whether its next piece is encoded.
  bool add_needs(const Sequence& sequence, int from_token);
  // With the id of the oldest running sequence, if any.
  ImageDemand demand(std::optional<SequenceId> oldest) const;

  // Of the sequence's next rows, those before a piece that is not encoded.
  int ready_rows(const Sequence& sequence, int rows) const;
  void append_splices(const Sequence& sequence, int rows, int first_row, Step& step);
  // After the step's splices. What it finishes can be spliced from the next step on.
  void plan_tower(int most_tokens, TowerWork& work);

  // Those whose pixels will be needed, most urgent first.
  std::vector<std::shared_ptr<PromptImage>> wanted_images() const;
  int64_t encoded_tokens() const { return encoded_tokens_; }
  // For when the store has lost its contents, or must.
  void forget_all();

 private:
  struct Need {
    PromptPiece piece;
    SequenceId sequence = 0;
    bool is_near = false;  // the store can hold it beside those before it
  };

  bool is_missing(const Need& need) const;
  void start_group(int most_tokens);
  int blocks_in_a_step() const;

  const ImageShape shape_;
  ImageBook book_;
  std::vector<Need> needs_;
  int64_t needed_tokens_ = 0;
  int needed_images_ = 0;
  int needing_sequences_ = 0;
  // The one group that is on its way through the tower.
  TowerWork group_;
  std::vector<ImageBook::Key> group_keys_;
  int64_t encoded_tokens_ = 0;
};

}  // namespace plimsoll
