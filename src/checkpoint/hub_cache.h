#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace plimsoll {

// "owner/name" or "name", by the hub's rules.
bool is_hub_id(std::string_view text);
bool is_commit_hash(std::string_view text);
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

// For an Error from a write to the cache: throws it again, with the next step.
[[noreturn]] void fail_to_write_cache(const Error& error);

// One repository in the cache that huggingface_hub keeps:
//
//   models--OWNER--NAME/blobs/ETAG               a file's bytes
//                      /snapshots/COMMIT/FILE    a relative link to its blob
//                      /refs/REVISION            the commit that a branch or tag pointed at
//                      /.no_exist/COMMIT/FILE    an empty mark: that commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock         held while the blob is written
//
// Callers check every name before it gets here.
class HubCache {
 public:
  HubCache(const std::filesystem::path& cache_folder, const std::string& repo_id);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path blob(std::string_view etag) const;
  std::filesystem::path partial_blob(std::string_view etag) const;
  std::filesystem::path blob_lock(std::string_view etag) const;

  std::optional<std::string> read_ref(std::string_view revision) const;
  bool is_marked_absent(std::string_view commit, std::string_view name) const;
  // These two only save later requests, so a read-only cache is no error.
  void write_ref(std::string_view revision, std::string_view commit) const;
  void mark_absent(std::string_view commit, std::string_view name) const;

  // Creates the folders for blobs and locks, and throws unless the disk has room.
  void prepare_for_blobs(int64_t needed_bytes) const;
  // For a file that the snapshot lacks, under the blob's lock.
  void link_to_blob(std::string_view commit, std::string_view name, std::string_view etag) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_folder_;
};

}  // namespace plimsoll
