#pragma once

#include <vector>

namespace plimsoll {

// A snapshot is as large as the keys and values of a thousand tokens or more, so they are few.
struct SnapshotSpacing {
  int least_tokens = 32;  // that a snapshot must save, to be worth ending a chunk for
  // The next turn of a chat may lack this much of the prompt's end, such as an opened reasoning.
  int template_tail_tokens = 8;
  int prompt_tokens = 2048;  // between those of a long prompt
  int reply_tokens = 128;    // between those of a reply, of which only the last is kept
};

// Where a running sequence should leave its recurrent state behind for others to resume from.
// Every place is a border of blocks, since the other caches can resume only there.
class SnapshotPlan {
 public:
  struct Admission {
    int prompt_tokens = 0;
    int resumed_tokens = 0;
    int shared_tokens = 0;   // what it has in common with an earlier sequence
    int opening_tokens = 0;  // what later ones are likely to have in common with it
  };

  // With no snapshots.
  SnapshotPlan() = default;
  SnapshotPlan(const SnapshotSpacing& spacing, const Admission& admission);

  bool is_due(int tokens) const;
  void record_taken(int tokens) { last_tokens_ = tokens; }
  // Where a chunk from `start` should end, at `end` or before. One that is not a sequence's last
  // can end early at no cost.
  int chunk_end(int start, int end, bool is_last) const;

 private:
  bool is_on_ = false;
  SnapshotSpacing spacing_;
  int prompt_tokens_ = 0;
  int last_tokens_ = 0;
  std::vector<int> chosen_tokens_;  // rising
};

}  // namespace plimsoll
