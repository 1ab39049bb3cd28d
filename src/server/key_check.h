#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "server/http/message.h"

namespace plimsoll {

// Compares bearer tokens with the server's keys. The time that it takes tells nothing of a key's
// letters or its length, or of which key matched.
class KeyCheck {
 public:
  explicit KeyCheck(std::span<const std::string> keys);

  bool has_keys() const { return !digests_.empty(); }
  bool carries_key(const http::Request& request) const;

 private:
  std::vector<Digest> digests_;
};

}  // namespace plimsoll
