#include "checkpoint/hub_cache.h"

#include <algorithm>
#include <random>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "checkpoint/file.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAnotherCache = "choose another place for the cache with HF_HUB_CACHE";

bool is_hex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_id_part(std::string_view part) {
  constexpr size_t kLongestPart = 96;
  const auto is_word = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_';
  };
  const auto is_allowed = [&](char letter) {
    return is_word(letter) || letter == '-' || letter == '.';
  };
  return !part.empty() && part.size() <= kLongestPart && is_word(part.front()) &&
         is_word(part.back()) && std::ranges::all_of(part, is_allowed) &&
         part.find("--") == std::string::npos && part.find("..") == std::string::npos;
}

std::string folder_name(std::string repo_id) {
  if (const size_t slash = repo_id.find('/'); slash != std::string::npos) {
    repo_id.replace(slash, 1, "--");
  }
  return "models--" + repo_id;
}

void check_written(const std::error_code& failure, const fs::path& path) {
  if (!failure) return;
  fail_to_write_cache({ErrorKind::kUnavailable,
                       fmt::format("cannot write {}: {}", path.string(), failure.message())});
}

void create_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  check_written(failure, folder);
}

// It is made under another name and then renamed, so that no reader sees half of it.
void try_write_file(const fs::path& path, std::string_view text, const fs::path& scratch_folder) {
  const fs::path temporary = scratch_folder / fmt::format(".{:08x}.tmp", std::random_device()());
  std::error_code failure;
  try {
    create_folder(path.parent_path());
    File::open_to_append(temporary).append(text);
    fs::rename(temporary, path, failure);
    check_written(failure, path);
  } catch (const Error& error) {
    fs::remove(temporary, failure);
    log_debug("{}", error.what());
  }
}

}  // namespace

void fail_to_write_cache(const Error& error) {
  fail(ErrorKind::kUnavailable,
       "{}\n  check that disk's free space and permissions, and the next start resumes the "
       "download; "
       "or {}",
       error.what(), kAnotherCache);
}

bool is_hub_id(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) return is_id_part(text);
  return is_id_part(text.substr(0, slash)) && is_id_part(text.substr(slash + 1));
}

bool is_commit_hash(std::string_view text) {
  return is_sha1(text);
}

bool is_sha1(std::string_view text) {
  return is_hex(text, 40);
}

bool is_sha256(std::string_view text) {
  return is_hex(text, 64);
}

HubCache::HubCache(const fs::path& cache_folder, const std::string& repo_id)
    : folder_(cache_folder / folder_name(repo_id)),
      locks_folder_(cache_folder / ".locks" / folder_name(repo_id)) {}

fs::path HubCache::snapshot(std::string_view commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::blob(std::string_view etag) const {
  return folder_ / "blobs" / etag;
}

fs::path HubCache::partial_blob(std::string_view etag) const {
  return blob(etag) += ".incomplete";
}

fs::path HubCache::blob_lock(std::string_view etag) const {
  return locks_folder_ / fmt::format("{}.lock", etag);
}

std::optional<std::string> HubCache::read_ref(std::string_view revision) const {
  std::string commit = try_read_file(folder_ / "refs" / revision).value_or("");
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  return is_commit_hash(commit) ? std::optional(commit) : std::nullopt;
}

bool HubCache::is_marked_absent(std::string_view commit, std::string_view name) const {
  return is_file(folder_ / ".no_exist" / commit / name);
}

void HubCache::write_ref(std::string_view revision, std::string_view commit) const {
  if (revision == commit || read_ref(revision) == commit) return;
  try_write_file(folder_ / "refs" / revision, commit, folder_);
}

void HubCache::mark_absent(std::string_view commit, std::string_view name) const {
  try_write_file(folder_ / ".no_exist" / commit / name, "", folder_);
}

void HubCache::prepare_for_blobs(int64_t needed_bytes) const {
  create_folder(folder_ / "blobs");
  create_folder(locks_folder_);
  std::error_code failure;
  const fs::space_info space = fs::space(folder_ / "blobs", failure);
  // Some network file systems report no capacity at all.
  if (failure || space.capacity == 0 || space.available >= static_cast<uintmax_t>(needed_bytes)) {
    return;
  }
  fail(ErrorKind::kUnavailable,
       "the download needs {}, but the disk of {} has {} free\n  make room, or {}",
       format_byte_size(needed_bytes), folder_.string(),
       format_byte_size(static_cast<int64_t>(space.available)), kAnotherCache);
}

void HubCache::link_to_blob(std::string_view commit, std::string_view name,
                            std::string_view etag) const {
  const fs::path link = snapshot(commit) / name;
  create_folder(link.parent_path());
  // A link appears whole. Under a temporary name, a kill would leave it in the snapshot for good.
  std::error_code failure;
  fs::remove(link, failure);  // one whose blob is gone
  fs::create_symlink(blob(etag).lexically_relative(link.parent_path()), link, failure);
  if (failure == std::errc::file_exists && is_file(link)) return;  // huggingface_hub's
  if (failure == std::errc::operation_not_permitted ||
      failure == std::errc::operation_not_supported ||
      failure == std::errc::function_not_supported) {
    fs::rename(blob(etag), link, failure);  // a file system without links holds the file itself
  }
  check_written(failure, link);
}

}  // namespace plimsoll
