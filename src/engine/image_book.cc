#include "engine/image_book.h"

#include <algorithm>

namespace plimsoll {

ImageBook::Entry* ImageBook::find(const Key& key) {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

const ImageBook::Entry* ImageBook::find(const Key& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

void ImageBook::rank(Entry& entry, int rank) const {
  entry.rank = entry.ranked_in_round == round_ ? std::min(entry.rank, rank) : rank;
  entry.ranked_in_round = round_;
}

ImageBook::Entry* ImageBook::add(const Key& key, int rows, int kept_rank) {
  std::optional<int> start = find_room(next_row_, rows, kept_rank);
  if (!start) start = find_room(0, rows, kept_rank);
  if (!start) return nullptr;
  next_row_ = *start + rows;
  for (auto next = keys_by_end_row_.upper_bound(*start);
       next != keys_by_end_row_.end() && entries_.at(next->second).first_row < next_row_;) {
    entries_.erase(next->second);
    next = keys_by_end_row_.erase(next);
  }
  keys_by_end_row_.emplace(next_row_, key);
  return &entries_.emplace(key, Entry{.first_row = *start, .rows = rows}).first->second;
}

void ImageBook::clear() {
  entries_.clear();
  keys_by_end_row_.clear();
  next_row_ = 0;
}

std::optional<int> ImageBook::find_room(int start, int rows, int kept_rank) const {
  for (auto next = keys_by_end_row_.upper_bound(start); next != keys_by_end_row_.end(); ++next) {
    const Entry& entry = entries_.at(next->second);
    if (entry.first_row >= start + rows) break;
    if (entry.ranked_in_round == round_ && entry.rank <= kept_rank) start = next->first;
  }
  return start + rows <= rows_ ? std::optional(start) : std::nullopt;
}

}  // namespace plimsoll
