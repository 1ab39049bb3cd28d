#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/file.h"

namespace plimsoll {

// A file that is being downloaded, with the running SHA-256 of what it holds.
class PartialBlob {
 public:
  // Reads through what an earlier run left, calling `check_cancelled` as it goes.
  PartialBlob(const std::filesystem::path& path, const std::function<void()>& check_cancelled);

  int64_t size_bytes() const { return size_bytes_; }
  std::string sha256() const;
  // The SHA-1 by which Git names these bytes. It reads them again.
  std::string git_hash() const;

  void append(std::string_view bytes);
  void clear();
  // Makes the bytes durable, and only then gives the file its final name.
  void move_to(const std::filesystem::path& path);

 private:
  void restart_hash();
  void add_to_hash(std::string_view bytes);

  File file_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_;
  int64_t size_bytes_ = 0;
};

}  // namespace plimsoll
