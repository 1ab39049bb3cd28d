#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bf16.h"
#include "checkpoint/file.h"

namespace plimsoll {

namespace gguf {
class Tensors;
}

struct StoredTensor {
  std::string name;
  std::string dtype;  // as safetensors spells it: "BF16", "F16", "F32", "I32"; or GGUF's "Q4_K"
  std::vector<int64_t> shape;
  int file_index = 0;
  int64_t file_offset_bytes = 0;
  int64_t size_bytes = 0;

  // Whether read_bf16() and read_floats() take it. From a GGUF file they take any.
  bool is_unquantised() const { return dtype == "BF16" || dtype == "F16" || dtype == "F32"; }
};

// What a read takes: whole runs of `length`, each `stride` after the last, such as some columns of
// each row. By default it skips nothing.
struct Runs {
  int64_t length = 1;
  int64_t stride = 1;

  // From the first that is taken to the last.
  int64_t reach(int64_t count) const {
    return count == 0 ? 0 : (count / length - 1) * stride + length;
  }
};

// "[4096, 128]"
std::string shape_text(std::span<const int64_t> shape);

// The tensors of a folder: the shards that model.safetensors.index.json names, or
// model.safetensors. Files are read, never mapped, since mapped pages count as resident.
// A GGUF model appears as the folder that it was converted from. Its tensors are found by their
// names there, and StoredTensor::name is the file's own.
class Safetensors {
 public:
  // Reads and checks every header. A missing shard or a truncated file throws an Error naming it.
  explicit Safetensors(const std::filesystem::path& folder);
  ~Safetensors();
  Safetensors(const Safetensors&) = delete;
  Safetensors& operator=(const Safetensors&) = delete;

  const std::map<std::string, StoredTensor, std::less<>>& tensors() const;
  const StoredTensor* find(std::string_view name) const;
  const std::filesystem::path& path_of(const StoredTensor& tensor) const;
  // Null for a folder.
  const gguf::Tensors* gguf() const { return gguf_.get(); }

  // Fills `values` from element `first_element` on, converting F16 and F32 with no more than a
  // small buffer on the stack. Other types throw. Several threads may read at once.
  void read_bf16(const StoredTensor& tensor, int64_t first_element, std::span<Bf16> values,
                 Runs runs = {}) const;
  // The same, with no rounding.
  void read_floats(const StoredTensor& tensor, int64_t first_element, std::span<float> values,
                   Runs runs = {}) const;
  // A range of a tensor of any type, as it is stored.
  void read_bytes(const StoredTensor& tensor, int64_t first_byte, std::span<std::byte> bytes,
                  Runs runs = {}) const;

 private:
  template <typename Value>
  void read_values(const StoredTensor& tensor, int64_t first_element, std::span<Value> values,
                   Runs runs) const;

  std::unique_ptr<const gguf::Tensors> gguf_;
  std::vector<File> files_;
  std::map<std::string, StoredTensor, std::less<>> tensors_;
};

}  // namespace plimsoll
