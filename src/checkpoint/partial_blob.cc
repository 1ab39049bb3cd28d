#include "checkpoint/partial_blob.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll {
namespace {

void check_hashed(bool succeeded) {
  if (!succeeded) fail(ErrorKind::kUnavailable, "OpenSSL cannot compute a download's hash");
}

constexpr int64_t kPieceBytes = 64 * kKiB;

std::string finish_in_hex(EVP_MD_CTX* hash) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned digest_bytes = 0;
  check_hashed(EVP_DigestFinal_ex(hash, digest.data(), &digest_bytes) == 1);
  std::string hex;
  for (unsigned at = 0; at < digest_bytes; ++at) hex += fmt::format("{:02x}", digest[at]);
  return hex;
}

}  // namespace

PartialBlob::PartialBlob(const std::filesystem::path& path,
                         const std::function<void()>& check_cancelled)
    : file_(File::open_to_append(path)), hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  restart_hash();
  for (const int64_t end_bytes = file_.size_bytes(); size_bytes_ < end_bytes;) {
    check_cancelled();
    add_to_hash(file_.read_text(size_bytes_, std::min(kPieceBytes, end_bytes - size_bytes_)));
  }
}

std::string PartialBlob::sha256() const {
  const decltype(hash_) copy(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check_hashed(copy && EVP_MD_CTX_copy_ex(copy.get(), hash_.get()) == 1);
  return finish_in_hex(copy.get());
}

std::string PartialBlob::git_hash() const {
  const decltype(hash_) hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check_hashed(hash && EVP_DigestInit_ex(hash.get(), EVP_sha1(), nullptr) == 1);
  const auto add = [&](const std::string& bytes) {
    check_hashed(EVP_DigestUpdate(hash.get(), bytes.data(), bytes.size()) == 1);
  };
  add(fmt::format("blob {}{}", size_bytes_, '\0'));
  for (int64_t at = 0; at < size_bytes_; at += kPieceBytes) {
    add(file_.read_text(at, std::min(kPieceBytes, size_bytes_ - at)));
  }
  return finish_in_hex(hash.get());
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
