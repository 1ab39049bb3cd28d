#include "engine/image_file.h"

#include <openssl/evp.h>

#include "image/decode.h"

namespace plimsoll {

Digest digest_of(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  PLIMSOLL_CHECK(hash && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1);
  for (const std::string_view part : parts) {
    const size_t bytes = part.size();
    EVP_DigestUpdate(hash.get(), &bytes, sizeof(bytes));
    EVP_DigestUpdate(hash.get(), part.data(), bytes);
  }
  Digest digest{};
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  return digest;
}

std::shared_ptr<const ImageFile> open_image_file(std::string bytes) {
  const ImageHeader header = probe_image(bytes);
  const Digest digest = digest_of({bytes});
  return std::make_shared<const ImageFile>(
      ImageFile{std::move(bytes), digest, header.size, header.work_bytes});
}

std::string image_name(size_t index, std::string_view place) {
  return place.empty() ? fmt::format("image {}", index + 1)
                       : fmt::format("image {} ({})", index + 1, place);
}

}  // namespace plimsoll
