#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file.h"

namespace plimsoll::gguf {

struct ListedTensor {
  std::string name;
  uint32_t type_id = 0;
  std::vector<int64_t> shape;  // outermost axis first, as safetensors has it
  int64_t file_offset_bytes = 0;
};

// Whether the path is a file that starts as a GGUF file does.
bool has_magic(const std::filesystem::path& path);

// One GGUF file's metadata and list of tensors. Values stay in the file until they are asked for,
// so the vocabulary takes no memory here. Every failure is an Error that names the file.
class Header {
 public:
  explicit Header(const std::filesystem::path& path);

  const File& file() const { return file_; }
  const std::vector<ListedTensor>& tensors() const { return tensors_; }

  bool has(std::string_view key) const { return entries_.contains(key); }
  // The number of a list's items, and the bytes that they take in the file. 0 if it is absent.
  int64_t count_of(std::string_view key) const;
  int64_t bytes_of(std::string_view key) const;

  std::optional<double> find_number(std::string_view key) const;
  // From 0 to 2^31 - 1.
  std::optional<int> find_count(std::string_view key) const;
  std::optional<bool> find_flag(std::string_view key) const;
  std::optional<std::string> find_text(std::string_view key) const;

  // Each item with its index. A bare value counts as a list of one.
  void for_each_number(std::string_view key, const std::function<void(int, double)>& take) const;
  void for_each_text(std::string_view key,
                     const std::function<void(int, std::string_view)>& take) const;

  // Throws "<file>: <key> <problem>".
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;

 private:
  class Cursor;
  struct Entry {
    uint32_t type = 0;  // of the items
    int count = 1;
    int64_t offset_bytes = 0;
    int64_t size_bytes = 0;
  };

  void read_entry(Cursor& cursor);
  void read_tensor(Cursor& cursor);
  const Entry* find(std::string_view key, bool is_text) const;

  File file_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<ListedTensor> tensors_;
};

}  // namespace plimsoll::gguf
