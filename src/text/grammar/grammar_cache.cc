#include "text/grammar/grammar_cache.h"

#include <algorithm>
#include <utility>

#include "memory/host_memory.h"

namespace plimsoll {
namespace {

constexpr size_t kMostEntries = 256;

}  // namespace

GrammarCache::GrammarCache(const Tokenizer& tokenizer, int vocabulary_size,
                           std::span<const TokenId> end_tokens, const GrammarFunds& funds,
                           const GrammarLimits& limits, int64_t capacity_bytes)
    : tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      end_tokens_(end_tokens),
      funds_(funds),
      limits_(limits),
      capacity_bytes_(capacity_bytes) {}

std::shared_ptr<const Grammar> GrammarCache::find(const OutputFormat& format) {
  const std::lock_guard lock(mutex_);
  const auto entry = std::ranges::find(entries_, format, &Entry::format);
  if (entry == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, entry);
  if (entry->refusal) throw Error(*entry->refusal);
  return entry->grammar;
}

std::shared_ptr<const Grammar> GrammarCache::compile(const OutputFormat& format,
                                                     const std::atomic<bool>& is_cancelled) {
  if (std::shared_ptr<const Grammar> found = find(format)) return found;
  std::shared_ptr<const Grammar> grammar;
  try {
    grammar = std::make_shared<const Grammar>(index(is_cancelled), format, is_cancelled);
  } catch (const Error& error) {
    // Or a batch with one hopeless format would spend the time limit on each of its requests.
    if (error.kind() == ErrorKind::kInvalidInput) keep(format, nullptr, error);
    throw;
  }
  keep(format, grammar, std::nullopt);
  return grammar;
}

void GrammarCache::clear() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const TokenIndex> index = std::move(kept_index_);
  std::list<Entry> entries = std::exchange(entries_, {});
  bytes_ = 0;
  lock.unlock();
  if (!index && entries.empty()) return;
  entries.clear();
  index.reset();
  trim_heap();  // whoever asked is about to take that memory, and perhaps not from the heap
}

std::shared_ptr<const TokenIndex> GrammarCache::index(const std::atomic<bool>& is_cancelled) {
  const std::lock_guard indexing(indexing_mutex_);
  std::shared_ptr<const TokenIndex> index = used_index_.lock();
  if (!index) {
    index = std::make_shared<const TokenIndex>(tokenizer_, vocabulary_size_, end_tokens_, funds_,
                                               limits_, is_cancelled);
    used_index_ = index;
  }
  const std::lock_guard lock(mutex_);
  kept_index_ = index;
  return index;
}

void GrammarCache::keep(const OutputFormat& format, std::shared_ptr<const Grammar> grammar,
                        std::optional<Error> refusal) {
  const int64_t own_bytes = 2 * kKiB + format.heap_bytes();
  const int64_t bytes = own_bytes + (grammar ? grammar->charged_bytes() : 0);
  Reservation charge = funds_.open();
  if (bytes > capacity_bytes_ || !charge.try_resize(own_bytes)) return;
  std::list<Entry> evicted;  // they end outside the lock
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(entries_, format, &Entry::format) != entries_.end()) return;
  entries_.push_front({std::move(charge), format, std::move(grammar), std::move(refusal), bytes});
  for (bytes_ += bytes; bytes_ > capacity_bytes_ || entries_.size() > kMostEntries;) {
    bytes_ -= entries_.back().bytes;
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  }
}

}  // namespace plimsoll
