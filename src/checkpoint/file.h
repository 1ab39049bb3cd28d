#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace plimsoll {

// An open regular file. Every failure throws an Error that names it and the system's reason.
class File {
 public:
  static File open_to_read(const std::filesystem::path& path);
  // Creates the file if it is absent. It can be read too.
  static File open_to_append(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int64_t size_bytes() const;

  // Fills all of `bytes`. Several threads may read at once.
  void read(int64_t offset_bytes, std::span<std::byte> bytes) const;
  // The same from runs of `run_bytes`, each `stride_bytes` after the last. `bytes` holds whole
  // runs.
  void read_runs(int64_t offset_bytes, int64_t run_bytes, int64_t stride_bytes,
                 std::span<std::byte> bytes) const;
  std::string read_text(int64_t offset_bytes, int64_t size_bytes) const;

  void append(std::string_view bytes);
  void clear();
  void flush_to_disk();

  // Takes the file's exclusive flock(2) until it is closed. False if another holds it.
  bool try_lock();

 private:
  File(std::filesystem::path path, int flags);
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_;
};

// Follows links, and is false for a path that cannot be examined.
bool is_file(const std::filesystem::path& path);

// Throws if `file` is the stand-in that git leaves for a large file when Git LFS is missing.
void reject_git_lfs_pointer(const File& file);

// Whether `name` is a relative path that stays inside the folder that it is appended to.
bool stays_inside_folder(std::string_view name);

}  // namespace plimsoll
