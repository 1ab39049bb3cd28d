#include "base/sha256.h"

// OpenSSL's newer functions allocate for each digest, and can crash where that fails.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace plimsoll {
namespace {

class Hash {
 public:
  Hash() { SHA256_Init(&state_); }

  void add(const void* data, size_t bytes) { SHA256_Update(&state_, data, bytes); }

  Digest finish() {
    Digest digest{};
    SHA256_Final(digest.data(), &state_);
    return digest;
  }

 private:
  SHA256_CTX state_{};
};

}  // namespace

Digest sha256(std::string_view bytes) {
  Hash hash;
  hash.add(bytes.data(), bytes.size());
  return hash.finish();
}

Digest sha256_of_parts(std::initializer_list<std::string_view> parts) {
  Hash hash;
  for (const std::string_view part : parts) {
    const size_t bytes = part.size();
    hash.add(&bytes, sizeof bytes);
    hash.add(part.data(), bytes);
  }
  return hash.finish();
}

}  // namespace plimsoll
