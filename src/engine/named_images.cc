#include "engine/named_images.h"

#include "base/error.h"

namespace plimsoll {

bool NamedImages::try_keep(std::string_view salt, std::string_view id,
                           std::shared_ptr<const ImageFile> file) {
  constexpr int64_t kEntryBytes = 512;
  const int64_t bytes = static_cast<int64_t>(file->bytes.capacity()) + kEntryBytes;
  const Digest key = sha256_of_parts({salt, id});
  const std::lock_guard lock(mutex_);
  forget(key);
  if (bytes > claim_.floor_bytes()) return false;
  while (claim_.used_bytes() + bytes > claim_.floor_bytes()) forget(entries_.back().key);
  entries_.push_front({claim_.reserve(Account::kImages, bytes), key, std::move(file)});
  places_.emplace(key, entries_.begin());
  return true;
}

std::shared_ptr<const ImageFile> NamedImages::find(std::string_view salt, std::string_view id) {
  const Digest key = sha256_of_parts({salt, id});
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return place->second->file;
}

void NamedImages::forget_all() {
  const std::lock_guard lock(mutex_);
  places_.clear();
  entries_.clear();
}

void NamedImages::forget(const Digest& key) {
  if (const auto place = places_.extract(key)) entries_.erase(place.mapped());
}

}  // namespace plimsoll
