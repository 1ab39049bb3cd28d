#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engine/image_file.h"
#include "memory/ledger.h"

namespace plimsoll {

// The files of the images that came with an id. The least recently used go when a claim is full.
// Ids are shared only among equal salts. Any thread may use it.
class NamedImages {
 public:
  explicit NamedImages(const Claim& claim) : claim_(claim) {}

  // Replaces what had that id. False if the file alone is more than the claim holds.
  [[nodiscard]] bool try_keep(std::string_view salt, std::string_view id,
                              std::shared_ptr<const ImageFile> file);
  // Null if there is none.
  std::shared_ptr<const ImageFile> find(std::string_view salt, std::string_view id);
  void forget_all();

 private:
  struct Entry {
    Reservation charge;
    Digest key;
    std::shared_ptr<const ImageFile> file;
  };

  void forget(const Digest& key);

  const Claim& claim_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  std::map<Digest, std::list<Entry>::iterator> places_;
};

}  // namespace plimsoll
