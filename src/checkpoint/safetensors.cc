#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/gguf/tensors.h"
#include "checkpoint/safetensors_header.h"
#include "checkpoint/shard_index.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

void store(float value, Bf16& to) {
  to.bits = to_bf16(value).bits;
}

void store(float value, float& to) {
  to = value;
}

template <typename Stored, typename Value, typename ToFloat>
void read_converted(const File& file, int64_t offset_bytes, std::span<Value> values, Runs runs,
                    ToFloat to_float) {
  constexpr size_t kGroup = 16;  // at -O2, g++ vectorises only loops of a fixed length
  constexpr int64_t kBytes = sizeof(Stored);
  std::array<Stored, 32768 / kBytes> buffer;
  if (runs.length > std::ssize(buffer)) {
    for (; !values.empty(); values = values.subspan(runs.length)) {
      read_converted<Stored>(file, offset_bytes, values.first(runs.length), {}, to_float);
      offset_bytes += runs.stride * kBytes;
    }
    return;
  }
  while (!values.empty()) {
    const int64_t run_count = std::min(std::ssize(buffer), std::ssize(values)) / runs.length;
    const auto stored = std::span(buffer).first(run_count * runs.length);
    file.read_runs(offset_bytes, runs.length * kBytes, runs.stride * kBytes,
                   std::as_writable_bytes(stored));
    size_t at = 0;
    for (; at + kGroup <= stored.size(); at += kGroup) {
      std::array<Value, kGroup> group;
      for (size_t lane = 0; lane < kGroup; ++lane) {
        store(to_float(buffer[at + lane]), group[lane]);
      }
      std::ranges::copy(group, &values[at]);
    }
    for (; at < stored.size(); ++at) store(to_float(buffer[at]), values[at]);
    offset_bytes += run_count * runs.stride * kBytes;
    values = values.subspan(stored.size());
  }
}

template <typename Value>
void read_from_gguf(const gguf::Tensors& tensors, const StoredTensor& stored, int64_t element,
                    std::span<Value> values, Runs runs) {
  const gguf::Tensor& tensor = tensors.find_stored(stored.name);
  const int64_t columns = tensor.columns();
  gguf::TensorReader reader(tensors, tensor);
  constexpr int64_t kGroup = 16;
  std::array<float, 2048> floats{};
  for (int64_t in_run = 0; !values.empty();) {
    const int64_t column = element % columns;
    int64_t count = std::min({std::ssize(values), std::ssize(floats), columns - column});
    if (runs.length != runs.stride) count = std::min(count, runs.length - in_run);
    reader.read_floats(element / columns, column, std::span(floats).first(count));
    for (int64_t at = 0; at < count; at += kGroup) {
      std::array<Value, kGroup> group;
      for (int64_t lane = 0; lane < kGroup; ++lane) store(floats[at + lane], group[lane]);
      std::copy_n(group.begin(), std::min(kGroup, count - at), &values[at]);
    }
    values = values.subspan(count);
    in_run = (in_run + count) % runs.length;
    element += count + (in_run == 0 ? runs.stride - runs.length : 0);
  }
}

std::vector<std::string> file_names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (is_file(entry->path())) names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

// None for a model in one file.
ShardIndex shards_to_read(const fs::path& folder) {
  if (!is_file(folder / kShardIndexName)) return {};
  ShardIndex shards = read_shard_index(folder / kShardIndexName);
  std::vector<fs::path> missing;
  for (const auto& [shard, names] : shards) {
    if (!is_file(folder / shard)) missing.push_back(folder / shard);
  }
  if (missing.empty()) return shards;
  // Some quantised releases keep the index of the model that they were made from.
  if (missing.size() == shards.size() && is_file(folder / kUnshardedName)) return {};
  fail(ErrorKind::kNotFound,
       "the shard {} is missing\n  {} of the {} shards that {} names are present: download or "
       "copy the rest",
       missing[0].string(), shards.size() - missing.size(), shards.size(), kShardIndexName);
}

}  // namespace

std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

Safetensors::Safetensors(const fs::path& folder) {
  if (gguf::is_package(folder)) {
    gguf_ = std::make_unique<gguf::Tensors>(gguf::Package::open(folder).file);
    for (const auto& [name, tensor] : gguf_->by_name()) {
      if (name == gguf::kPairFactorsName) continue;
      tensors_[name] = {
          tensor.listed.name, std::string(tensor.type->name),  tensor.listed.shape,
          tensor.file_index,  tensor.listed.file_offset_bytes, tensor.rows() * tensor.row_bytes()};
    }
    return;
  }
  const ShardIndex shards = shards_to_read(folder);
  if (shards.empty()) {
    if (!is_file(folder / kUnshardedName)) {
      fail_without_safetensors(folder.string(), file_names_in(folder));
    }
    files_.push_back(File::open_to_read(folder / kUnshardedName));
    tensors_ = read_safetensors_header(files_[0], 0);
    return;
  }
  for (const auto& [shard, names] : shards) {
    const File& file = files_.emplace_back(File::open_to_read(folder / shard));
    auto held = read_safetensors_header(file, static_cast<int>(files_.size()) - 1);
    for (const std::string& name : names) {
      auto entry = held.extract(name);
      if (entry.empty()) {
        fail_input(
            "{} lacks the tensor {}, which {} places there\n  the files may come from "
            "different versions of the model: download or copy them again",
            file.path().string(), name, kShardIndexName);
      }
      tensors_.insert(std::move(entry));
    }
  }
}

Safetensors::~Safetensors() = default;

const std::map<std::string, StoredTensor, std::less<>>& Safetensors::tensors() const {
  return tensors_;
}

const StoredTensor* Safetensors::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const fs::path& Safetensors::path_of(const StoredTensor& tensor) const {
  return (gguf_ ? gguf_->file(tensor.file_index) : files_.at(tensor.file_index)).path();
}

template <typename Value>
void Safetensors::read_values(const StoredTensor& tensor, int64_t first_element,
                              std::span<Value> values, Runs runs) const {
  PLIMSOLL_CHECK(std::ssize(values) % runs.length == 0);
  if (gguf_) return read_from_gguf(*gguf_, tensor, first_element, values, runs);
  const File& file = files_.at(tensor.file_index);
  if (!tensor.is_unquantised()) {
    fail_input("{}: {} is stored as {}, but only BF16, F16 and F32 weights are supported",
               file.path().string(), tensor.name, tensor.dtype);
  }
  const int64_t element_bytes = tensor.dtype == "F32" ? 4 : 2;
  const int64_t element_count = tensor.size_bytes / element_bytes;
  if (first_element < 0 || runs.reach(std::ssize(values)) > element_count - first_element) {
    fail_input("{}: {} has {} elements, too few to read {} from element {} on",
               file.path().string(), tensor.name, element_count, values.size(), first_element);
  }
  const int64_t offset_bytes = tensor.file_offset_bytes + first_element * element_bytes;
  if (tensor.dtype == (std::is_same_v<Value, Bf16> ? "BF16" : "F32")) {
    file.read_runs(offset_bytes, runs.length * element_bytes, runs.stride * element_bytes,
                   std::as_writable_bytes(values));
  } else if (tensor.dtype == "BF16") {
    read_converted<Bf16>(file, offset_bytes, values, runs,
                         [](Bf16 value) { return to_float(value); });
  } else if (tensor.dtype == "F16") {
    read_converted<uint16_t>(file, offset_bytes, values, runs,
                             [](uint16_t half) { return half_to_float(half); });
  } else {
    read_converted<float>(file, offset_bytes, values, runs, [](float value) { return value; });
  }
}

void Safetensors::read_bf16(const StoredTensor& tensor, int64_t first_element,
                            std::span<Bf16> values, Runs runs) const {
  read_values(tensor, first_element, values, runs);
}

void Safetensors::read_floats(const StoredTensor& tensor, int64_t first_element,
                              std::span<float> values, Runs runs) const {
  read_values(tensor, first_element, values, runs);
}

void Safetensors::read_bytes(const StoredTensor& tensor, int64_t first_byte,
                             std::span<std::byte> bytes, Runs runs) const {
  PLIMSOLL_CHECK(first_byte >= 0 &&
                 first_byte + runs.reach(std::ssize(bytes)) <= tensor.size_bytes);
  files_.at(tensor.file_index)
      .read_runs(tensor.file_offset_bytes + first_byte, runs.length, runs.stride, bytes);
}

}  // namespace plimsoll
