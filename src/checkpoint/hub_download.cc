#include "checkpoint/hub_download.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>

#include "base/byte_size.h"
#include "base/files.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "checkpoint/partial_blob.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr size_t kParallelDownloads = 4;
constexpr int kMostFailuresInARow = 6;
// An attempt that gets this much further is not held against the download.
constexpr int64_t kHeadwayBytes = kMiB;
// Bounds a file whose size the server does not tell.
constexpr int64_t kLargestUnsizedBytes = 64 * kGiB;
constexpr int64_t kAnnouncedBytes = 4 * kMiB;

std::optional<int64_t> size_on_disk(const fs::path& path) {
  std::error_code failure;
  const uintmax_t size_bytes = fs::file_size(path, failure);
  return failure ? std::nullopt : std::optional(static_cast<int64_t>(size_bytes));
}

bool has_blob(const HubCache& cache, const HubFile& file) {
  const std::optional<int64_t> size_bytes = size_on_disk(cache.blob(file.etag));
  return size_bytes && (!file.size_bytes || size_bytes == file.size_bytes);
}

int64_t missing_bytes(const HubCache& cache, const HubFile& file) {
  if (has_blob(cache, file)) return 0;
  const int64_t held_bytes = size_on_disk(cache.partial_blob(file.etag)).value_or(0);
  return std::max<int64_t>(file.size_bytes.value_or(0) - held_bytes, 0);
}

template <typename Write>
auto writing_to_cache(const Write& write) {
  try {
    return write();
  } catch (const Error& error) {
    fail_to_write_cache(error);
  }
}

// Downloads one file after another, on one thread.
class Downloader {
 public:
  Downloader(const HubSettings& settings, const std::string& repo_id, const HubCache& cache,
             ProgressBar* bar, const std::function<void()>& check_cancelled)
      : client_(settings, repo_id, check_cancelled),
        cache_(cache),
        bar_(bar),
        check_cancelled_(check_cancelled) {}

  void download(const HubFile& file) {
    const File lock = lock_blob(file);
    // Another process came first. On a file system without links, it has left no blob.
    if (is_file(cache_.snapshot(file.commit) / file.name)) return jump(file.size_bytes.value_or(0));
    if (has_blob(cache_, file)) {
      jump(file.size_bytes.value_or(0));
    } else {
      PartialBlob blob = writing_to_cache(
          [&] { return PartialBlob(cache_.partial_blob(file.etag), check_cancelled_); });
      jump(blob.size_bytes());
      fill_and_verify(file, blob);
      writing_to_cache([&] { blob.move_to(cache_.blob(file.etag)); });
    }
    cache_.link_to_blob(file.commit, file.name, file.etag);
  }

 private:
  // The lock dies with its holder, so this waits only on a live download.
  File lock_blob(const HubFile& file) {
    for (int tries = 1;; ++tries) {
      // Opened anew each time, since some holders delete the file as they let go.
      File lock =
          writing_to_cache([&] { return File::open_to_append(cache_.blob_lock(file.etag)); });
      if (lock.try_lock()) return lock;
      if (tries % 300 == 5) {
        log_info("waiting for another download of {}, which holds {}", file.name,
                 lock.path().string());
      }
      client_.wait(std::chrono::milliseconds(100));
    }
  }

  void fill_and_verify(const HubFile& file, PartialBlob& blob) {
    // The hub's etag is the SHA-256 of a large file, and Git's hash of a small one.
    const bool is_in_git = is_sha1(file.etag);
    const std::string_view hash_name = is_in_git ? "SHA-1" : "SHA-256";
    // The first mismatch may be the fault of bytes that an earlier run left.
    for (std::string first_hash;;) {
      fill(file, blob);
      if (!is_in_git && !is_sha256(file.etag)) return;
      const std::string hash = is_in_git ? blob.git_hash() : blob.sha256();
      // A mirror's etag may only look like Git's. Then two downloads that agree have to do.
      if (hash == file.etag || (is_in_git && hash == first_hash)) return;
      discard(blob);
      if (!first_hash.empty()) {
        fail(ErrorKind::kUnavailable,
             "{} arrived damaged twice: its {} is {}, not {}\n  check any proxy or mirror in "
             "between, then try again",
             file.name, hash_name, hash, file.etag);
      }
      log_warning("{} fails its {} check; downloading it again", file.name, hash_name);
      first_hash = hash;
    }
  }

  void fill(const HubFile& file, PartialBlob& blob) {
    int failures = 0;
    int64_t furthest_bytes = blob.size_bytes();
    while (true) {
      try {
        return read_rest(file, blob);
      } catch (const TransientError& error) {
        if (blob.size_bytes() >= furthest_bytes + kHeadwayBytes) failures = 0;
        furthest_bytes = std::max(furthest_bytes, blob.size_bytes());
        if (++failures == kMostFailuresInARow) {
          fail(ErrorKind::kUnavailable,
               "the download of {} stopped at {}, after {} attempts: {}\n  run the same command "
               "again to resume it",
               file.name, format_byte_size(blob.size_bytes()), failures, error.what());
        }
        log_warning("the download of {} broke off, and will resume: {}", file.name, error.what());
        client_.wait_to_retry(error, failures);
      }
    }
  }

  void read_rest(const HubFile& file, PartialBlob& blob) {
    if (!file.size_bytes || blob.size_bytes() > *file.size_bytes) discard(blob);
    if (blob.size_bytes() == file.size_bytes) return;
    const int64_t most_bytes = file.size_bytes.value_or(kLargestUnsizedBytes);
    client_.read(file, blob.size_bytes(), [&](int64_t offset_bytes, std::string_view bytes) {
      if (offset_bytes == 0 && blob.size_bytes() > 0) discard(blob);
      if (offset_bytes + std::ssize(bytes) > most_bytes) {
        discard(blob);
        fail(ErrorKind::kUnavailable,
             "the server sent more than the {} bytes expected of {}: check any proxy or mirror",
             most_bytes, file.name);
      }
      writing_to_cache([&] { blob.append(bytes); });
      if (bar_ != nullptr) bar_->advance(std::ssize(bytes));
    });
    if (blob.size_bytes() < file.size_bytes) {
      throw TransientError(fmt::format("only {} of {} bytes came", blob.size_bytes(), most_bytes));
    }
  }

  void discard(PartialBlob& blob) {
    jump(-blob.size_bytes());
    blob.clear();
  }

  void jump(int64_t bytes) {
    if (bar_ != nullptr) bar_->jump(bytes);
  }

  HubClient client_;
  const HubCache& cache_;
  ProgressBar* bar_;
  std::function<void()> check_cancelled_;
};

// Runs `work` on several threads. The first exception, from them or from `check_cancelled`, makes
// the check that `work` is given throw, and is thrown again once every thread has ended.
void run_workers(size_t count, const std::function<void()>& check_cancelled,
                 const std::function<void(const std::function<void()>&)>& work) {
  struct Stopped {};
  std::atomic<bool> stopping = false;
  std::exception_ptr first_failure;
  const auto run_guarded = [&](const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      if (!stopping.exchange(true)) first_failure = std::current_exception();
    }
  };
  const std::function<void()> check_stopped = [&] {
    if (stopping) throw Stopped();
  };
  std::vector<std::future<void>> workers;
  run_guarded([&] {
    while (workers.size() < count) {
      workers.push_back(std::async(std::launch::async, run_guarded, [&] { work(check_stopped); }));
    }
    for (const std::future<void>& worker : workers) {
      while (worker.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
        check_cancelled();
      }
    }
  });
  workers.clear();  // joins
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace

void download_files(const HubSettings& settings, const std::string& repo_id, const HubCache& cache,
                    const std::vector<HubFile>& files,
                    const std::function<void()>& check_cancelled) {
  if (files.empty()) return;
  int64_t total_bytes = 0;
  int64_t needed_bytes = 0;
  for (const HubFile& file : files) {
    total_bytes += file.size_bytes.value_or(0);
    needed_bytes += missing_bytes(cache, file);
  }
  cache.prepare_for_blobs(needed_bytes);
  if (needed_bytes >= kAnnouncedBytes) {
    log_info("downloading {}{} of {} to {}", needed_bytes < total_bytes ? "the remaining " : "",
             format_byte_size(needed_bytes), repo_id, cache.folder().string());
  }
  std::optional<ProgressBar> bar;
  if (settings.show_progress && total_bytes > 0) bar.emplace("downloading", total_bytes);

  std::atomic<size_t> next = 0;
  run_workers(std::min(files.size(), kParallelDownloads), check_cancelled,
              [&](const std::function<void()>& check_stopped) {
                Downloader downloader(settings, repo_id, cache, bar ? &*bar : nullptr,
                                      check_stopped);
                for (size_t index = next++; index < files.size(); index = next++) {
                  check_stopped();
                  downloader.download(files[index]);
                }
              });
}

}  // namespace plimsoll
