#include "server/key_check.h"

#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>

namespace plimsoll {

KeyCheck::KeyCheck(std::span<const std::string> keys) {
  for (const std::string& key : keys) digests_.push_back(sha256(key));
}

bool KeyCheck::carries_key(const http::Request& request) const {
  constexpr std::string_view kScheme = "bearer ";
  std::string_view value = request.header("authorization").value_or("");
  if (value.size() <= kScheme.size() ||
      ::strncasecmp(value.data(), kScheme.data(), kScheme.size()) != 0) {
    return false;
  }
  value.remove_prefix(std::min(value.find_first_not_of(' ', kScheme.size()), value.size()));
  const Digest offered = sha256(value);
  bool matches = false;
  for (const Digest& digest : digests_) {
    matches |= CRYPTO_memcmp(digest.data(), offered.data(), digest.size()) == 0;
  }
  return matches;
}

}  // namespace plimsoll
