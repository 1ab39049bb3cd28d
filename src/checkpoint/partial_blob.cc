#include "checkpoint/partial_blob.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll {
namespace {

void check_hashed(bool succeeded) {
  if (!succeeded) fail(ErrorKind::kUnavailable, "OpenSSL cannot compute SHA-256");
}

}  // namespace

PartialBlob::PartialBlob(const std::filesystem::path& path,
                         const std::function<void()>& check_cancelled)
    : file_(File::open_to_append(path)), hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  restart_hash();
  for (const int64_t end_bytes = file_.size_bytes(); size_bytes_ < end_bytes;) {
    check_cancelled();
    add_to_hash(file_.read_text(size_bytes_, std::min(64 * kKiB, end_bytes - size_bytes_)));
  }
}

std::string PartialBlob::sha256() const {
  const decltype(hash_) copy(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::array<unsigned char, 32> digest{};
  check_hashed(copy && EVP_MD_CTX_copy_ex(copy.get(), hash_.get()) == 1 &&
               EVP_DigestFinal_ex(copy.get(), digest.data(), nullptr) == 1);
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

void PartialBlob::append(std::string_view bytes) {
  file_.append(bytes);
  add_to_hash(bytes);
}

void PartialBlob::clear() {
  file_.clear();
  restart_hash();
}

void PartialBlob::move_to(const std::filesystem::path& path) {
  if (file_.size_bytes() != size_bytes_) {  // possible only where the file system has no locks
    clear();
    fail(ErrorKind::kUnavailable, "another process wrote to {} too: download from one at a time",
         file_.path().string());
  }
  file_.flush_to_disk();
  std::error_code failure;
  std::filesystem::rename(file_.path(), path, failure);
  if (failure)
    fail(ErrorKind::kUnavailable, "cannot write {}: {}", path.string(), failure.message());
}

void PartialBlob::restart_hash() {
  check_hashed(hash_ && EVP_DigestInit_ex(hash_.get(), EVP_sha256(), nullptr) == 1);
  size_bytes_ = 0;
}

void PartialBlob::add_to_hash(std::string_view bytes) {
  check_hashed(EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size()) == 1);
  size_bytes_ += std::ssize(bytes);
}

}  // namespace plimsoll
