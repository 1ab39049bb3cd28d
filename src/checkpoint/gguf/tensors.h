#pragma once

// A GGUF model's tensors as the models declare them: under the names of its safetensors release,
// and with what conversion did to them undone.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/gguf/blocks.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/window.h"

namespace plimsoll::gguf {

// From `first` on, conversion took each `outer` × `inner` units of `unit` rows or columns, and
// transposed them. By default it changes nothing.
struct Transposition {
  int64_t first = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t unit = 1;

  bool changes_order() const { return outer > 1 && inner > 1; }
  int64_t stored_place(int64_t place) const;
};

// How much slower each pair of RoPE's channels turns. It goes into the config.
inline constexpr std::string_view kPairFactorsName = "rope_freqs.weight";

enum class ValueChange { kNone, kOneAdded, kNegatedExponential };

struct Tensor {
  ListedTensor listed;
  const TensorType* type = nullptr;
  int file_index = 0;
  Transposition row_order;  // a vector has one column
  Transposition column_order;
  ValueChange change = ValueChange::kNone;

  int64_t rows() const { return listed.shape.empty() ? 1 : listed.shape.front(); }
  int64_t columns() const;
  int64_t row_bytes() const { return columns() / type->block_columns * type->block_bytes; }
};

class Tensors {
 public:
  // Reads the headers of a file, and of the others that it is split into. Throws an Error that
  // names an architecture or a type that cannot be read, or a tensor beyond its file's end.
  explicit Tensors(const std::filesystem::path& file);

  const Header& header() const { return headers_.front(); }
  const File& file(int index) const { return headers_.at(index).file(); }
  const std::string& architecture() const { return architecture_; }
  // "<architecture>.<ending>"
  std::string key(std::string_view ending) const;
  // A number of the architecture's that must be there, and above 0.
  int get_count(std::string_view ending) const;
  int head_size() const;
  // Without the draft layers that follow them.
  int layer_count() const;

  // Those that no model declares keep their own names. Vision and draft tensors are left out.
  const std::map<std::string, Tensor, std::less<>>& by_name() const { return tensors_; }
  // One of those, by the file's name for it.
  const Tensor& find_stored(std::string_view stored_name) const;
  bool has_vision_tensors() const { return has_vision_tensors_; }

  // GGUF's name for one that a model declares.
  std::string stored_name(std::string_view name) const;

 private:
  void open_other_parts(const std::filesystem::path& first);
  void add(const ListedTensor& listed, int file_index);
  void find_changes(std::string_view name, Tensor& tensor) const;
  void find_delta_net_changes(std::string_view name, Tensor& tensor) const;

  std::vector<Header> headers_;
  std::string architecture_;
  std::map<std::string, Tensor, std::less<>> tensors_;
  bool has_vision_tensors_ = false;
};

// Reads stretches of one tensor's rows, on one thread. It takes no heap memory.
class TensorReader {
 public:
  TensorReader(const Tensors& tensors, const Tensor& tensor)
      : tensor_(tensor), window_(tensors.file(tensor.file_index)) {}

  // Of a quantised tensor. A scale that is not finite, or is huge, is an Error.
  void read_group(int64_t row, int64_t first_column, CodeGroup& group);
  void read_floats(int64_t row, int64_t first_column, std::span<float> values);

 private:
  // `size_bytes` from the block that holds a stored column.
  const uint8_t* blocks_at(int64_t row, int64_t stored_column, int64_t size_bytes);
  void read_plain(int64_t row, int64_t first_column, std::span<float> values);
  [[noreturn]] void reject(std::string_view problem) const;

  const Tensor& tensor_;
  Window window_;
  int64_t row_ = -1;
  int64_t row_offset_bytes_ = 0;
};

}  // namespace plimsoll::gguf
