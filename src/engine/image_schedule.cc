#include "engine/image_schedule.h"

#include <algorithm>
#include <limits>

#include "runner/patch_table.h"

namespace plimsoll {
namespace {

// Enough to keep many decoders busy, and few enough to list before every step.
constexpr int kMostNeededImages = 32;
constexpr int kMostNeedingSequences = 64;

// Those that end after the token.
std::span<const PromptPiece> pieces_from(const Sequence& sequence, int token) {
  const std::vector<PromptPiece>& pieces = sequence.spec.pieces;
  return {std::ranges::upper_bound(pieces, token, {}, &PromptPiece::end_token), pieces.end()};
}

}  // namespace

void ImageSchedule::begin_round() {
  book_.begin_round();
  needs_.clear();
  needed_tokens_ = needed_images_ = needing_sequences_ = 0;
}

bool ImageSchedule::wants_more_needs() const {
  return needed_images_ < kMostNeededImages && needing_sequences_ < kMostNeedingSequences;
}

bool ImageSchedule::add_needs(const Sequence& sequence, int from_token) {
  ++needing_sequences_;
  const std::span<const PromptPiece> pieces = pieces_from(sequence, from_token);
  for (const PromptPiece& piece : pieces) {
    const bool is_new_image = needs_.empty() || needs_.back().piece.image != piece.image;
    if (is_new_image && needed_images_++ >= kMostNeededImages) break;
    needed_tokens_ += piece.tokens();
    const bool is_near = needed_tokens_ <= shape_.store_rows;
    needs_.push_back({piece, sequence.spec.id, is_near});
    if (ImageBook::Entry* const entry = book_.find(ImageBook::key_of(piece));
        entry != nullptr && is_near) {
      book_.rank(*entry, static_cast<int>(needs_.size()));
    }
  }
  const ImageBook::Entry* const next =
      pieces.empty() ? nullptr : book_.find(ImageBook::key_of(pieces.front()));
  return pieces.empty() || (next != nullptr && next->is_encoded);
}

bool ImageSchedule::is_missing(const Need& need) const {
  return book_.find(ImageBook::key_of(need.piece)) == nullptr;
}

ImageDemand ImageSchedule::demand(std::optional<SequenceId> oldest) const {
  ImageDemand demand;
  for (const Need& need : needs_) {
    if (!need.is_near || !is_missing(need) || need.piece.image->pieces == nullptr) continue;
    if (demand.least_tokens == 0) {
      demand.least_tokens = need.piece.tokens();
      demand.is_oldest = need.sequence <= oldest.value_or(need.sequence);
    }
    demand.tokens = std::min(demand.tokens + need.piece.tokens(), shape_.group_tokens);
  }
  demand.tokens = std::max(demand.tokens, demand.least_tokens);
  return demand;
}

int ImageSchedule::ready_rows(const Sequence& sequence, int rows) const {
  const int start = sequence.scheduled_tokens;
  for (const PromptPiece& piece : pieces_from(sequence, start)) {
    if (piece.first_token >= start + rows) break;
    const ImageBook::Entry* const entry = book_.find(ImageBook::key_of(piece));
    if (entry == nullptr || !entry->is_encoded) return std::max(piece.first_token - start, 0);
  }
  return rows;
}

void ImageSchedule::append_splices(const Sequence& sequence, int rows, int first_row, Step& step) {
  const int start = sequence.scheduled_tokens;
  for (const PromptPiece& piece : pieces_from(sequence, start)) {
    if (piece.first_token >= start + rows) break;
    ImageBook::Entry& entry = *book_.find(ImageBook::key_of(piece));
    book_.rank(entry, 0);
    const int first = std::max(piece.first_token, start);
    step.splices.push_back({.first_row = first_row + first - start,
                            .row_count = std::min(piece.end_token(), start + rows) - first,
                            .store_row = entry.first_row + first - piece.first_token});
  }
}

void ImageSchedule::plan_tower(int most_tokens, TowerWork& work) {
  if (group_.pieces.empty()) start_group(most_tokens);
  if (group_.pieces.empty()) return;
  group_.first_block = group_.end_block;
  group_.end_block = std::min(group_.first_block + blocks_in_a_step(), shape_.tower.depth);
  work = group_;
  for (TowerPiece& piece : group_.pieces) piece.pixels = nullptr;
  if (group_.end_block < shape_.tower.depth) return;
  for (const ImageBook::Key& key : group_keys_) book_.find(key)->is_encoded = true;
  encoded_tokens_ += count_tokens(shape_.tower, group_.pieces);
  group_ = {};
  group_keys_.clear();
}

// It passes over pieces that are not decoded yet, but not over one that lacks room.
void ImageSchedule::start_group(int most_tokens) {
  int tokens = 0;
  bool is_first_missing = true;
  for (int rank = 1; rank <= std::ssize(needs_) && needs_[rank - 1].is_near; ++rank) {
    const PromptPiece& piece = needs_[rank - 1].piece;
    if (!is_missing(needs_[rank - 1])) continue;
    const bool may_displace = std::exchange(is_first_missing, false);
    if (piece.image->pieces == nullptr) continue;
    const int limit = tokens == 0 ? most_tokens : std::min(most_tokens, shape_.group_tokens);
    if (tokens + piece.tokens() > limit) return;

    const ImageBook::Key key = ImageBook::key_of(piece);
    ImageBook::Entry* entry = book_.add(key, piece.tokens(), std::numeric_limits<int>::max());
    if (entry == nullptr && may_displace) entry = book_.add(key, piece.tokens(), rank);
    if (entry == nullptr) return;
    book_.rank(*entry, rank);
    const ImageSize size = piece.image->layout.piece;
    group_.pieces.push_back(
        {piece.image->pieces + piece.index * rgb_bytes(size), size, entry->first_row});
    group_keys_.push_back(key);
    tokens += piece.tokens();
  }
}

// A large picture takes several steps, so that the streams beside it go on.
int ImageSchedule::blocks_in_a_step() const {
  // A patch's attention over this many others costs about as much as its products.
  const double even_patches = 6.0 * shape_.tower.width;
  double cost = 0;
  for (const TowerPiece& piece : group_.pieces) {
    const auto patches = static_cast<double>(shape_.tower.grid_of(piece.size).pixels() *
                                             shape_.tower.token_patches());
    cost += patches * std::max(patches / even_patches, 1.0);
  }
  const double share = std::min(shape_.step_patches / cost, 1.0);
  return std::max(static_cast<int>(share * shape_.tower.depth), 1);
}

std::vector<std::shared_ptr<PromptImage>> ImageSchedule::wanted_images() const {
  std::vector<std::shared_ptr<PromptImage>> images;
  for (const Need& need : needs_) {
    const std::shared_ptr<PromptImage>& image = need.piece.image;
    const auto is_alike = [&](const auto& other) { return other->key == image->key; };
    if (is_missing(need) && std::ranges::none_of(images, is_alike)) images.push_back(image);
  }
  return images;
}

void ImageSchedule::forget_all() {
  book_.clear();
  group_ = {};
  group_keys_.clear();
}

}  // namespace plimsoll
