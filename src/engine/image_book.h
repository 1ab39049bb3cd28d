#pragma once

#include <map>
#include <optional>
#include <utility>

#include "engine/prompt_image.h"

namespace plimsoll {

// Which encoded pieces lie where in the image store. New ones go round it as in a ring, over the
// oldest that nobody needs.
class ImageBook {
 public:
  using Key = std::pair<Digest, int>;  // an image's, and the piece

  struct Entry {
    int first_row = 0;
    int rows = 0;
    bool is_encoded = false;
    // Its place among the needs of the step that is being formed. 0 if that step reads it.
    int rank = 0;
    int64_t ranked_in_round = -1;
  };

  explicit ImageBook(int rows) : rows_(rows) {}

  static Key key_of(const PromptPiece& piece) { return {piece.image->key, piece.index}; }

  Entry* find(const Key& key);
  const Entry* find(const Key& key) const;
  // Forgets all ranks.
  void begin_round() { ++round_; }
  void rank(Entry& entry, int rank) const;
  // Over entries that have no rank, or one above `kept_rank`. Null if there is no such room.
  Entry* add(const Key& key, int rows, int kept_rank);
  void clear();

 private:
  std::optional<int> find_room(int start, int rows, int kept_rank) const;

  int rows_;
  int next_row_ = 0;
  int64_t round_ = 0;
  std::map<Key, Entry> entries_;
  std::map<int, Key> keys_by_end_row_;
};

}  // namespace plimsoll
