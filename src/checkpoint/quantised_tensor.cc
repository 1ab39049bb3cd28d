#include "checkpoint/quantised_tensor.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {
namespace {

using Shape = std::vector<int64_t>;

constexpr int kWidestGroupStep = 128;
constexpr int kIndicesAtOnce = 2048;
constexpr std::string_view kFp8Type = "F8_E4M3";

struct Part {
  std::string name;
  Shape shape;
};

// The tensors that a coding calls for.
struct Parts {
  Part codes;
  Part scales;
  Part zeros;
  Part group_indices;
};

Parts parts_of(const QuantisedTensor& tensor, const std::string& module) {
  const int64_t rows = tensor.rows;
  const int64_t columns = tensor.columns;
  const int64_t groups = tensor.group_count();
  const int word_codes = 32 / tensor.coding.bits;
  const int64_t row_words = ceil_div(rows, word_codes);
  const int64_t column_words = ceil_div(columns, word_codes);
  if (tensor.is_transposed()) {
    const bool is_awq = tensor.coding.packing == Packing::kAwq;
    return {{module + ".qweight", is_awq ? Shape{columns, row_words} : Shape{column_words, rows}},
            {module + ".scales", {groups, rows}},
            {module + ".qzeros", {groups, row_words}},
            {module + ".g_idx", {columns}}};
  }
  // Despite its name, it multiplies like the other.
  const std::string inverse_name = module + ".weight_scale_inv";
  return {tensor.coding.packing == Packing::kFp8
              ? Part{module + ".weight", {rows, columns}}
              : Part{module + ".weight_packed", {rows, column_words}},
          {tensor.checkpoint->find(inverse_name) ? inverse_name : module + ".weight_scale",
           {ceil_div(rows, tensor.coding.group_rows), groups}},
          {module + ".weight_zero_point", {row_words, groups}},
          {module + ".weight_g_idx", {columns}}};
}

// One scale is stored as [], [1] or [1, 1], and one for each row as [rows] or [rows, 1].
bool has_shape(const StoredTensor* stored, const Part& part) {
  if (stored == nullptr) return false;
  Shape padded = stored->shape;
  if (padded.size() < part.shape.size()) padded.resize(part.shape.size(), 1);
  return padded == part.shape;
}

const StoredTensor* require(const QuantisedTensor& tensor, const Part& part,
                            std::initializer_list<std::string_view> types) {
  const StoredTensor* const stored = tensor.checkpoint->find(part.name);
  if (stored == nullptr && tensor.codes != nullptr) {
    tensor.reject(*tensor.codes,
                  fmt::format("needs {}, which the checkpoint lacks\n  the files are incomplete, "
                              "or belong to another config: download them again",
                              part.name));
  }
  if (stored == nullptr) refuse_missing_tensor(part.name);
  if (std::ranges::count(types, stored->dtype) == 0) {
    tensor.reject(
        *stored, fmt::format("is {}, but config.json calls for {}", stored->dtype, *types.begin()));
  }
  if (!has_shape(stored, part)) {
    tensor.reject(*stored, fmt::format("has the shape {}, but config.json calls for {}",
                                       shape_text(stored->shape), shape_text(part.shape)));
  }
  return stored;
}

const StoredTensor* find_codes(const Safetensors& checkpoint, const std::string& module) {
  for (const char* const leaf : {".qweight", ".weight_packed"}) {
    if (const StoredTensor* const codes = checkpoint.find(module + leaf)) return codes;
  }
  const StoredTensor* const weight = checkpoint.find(module + ".weight");
  return weight != nullptr && weight->dtype.starts_with("F8_") ? weight : nullptr;
}

Coding without_wholes(Coding coding, int rows, int columns) {
  if (coding.group_rows == Coding::kWhole) coding.group_rows = rows;
  if (coding.group_columns == Coding::kWhole) {
    coding.group_columns = round_up(columns, kWidestGroupStep);
  }
  return coding;
}

// The first that fits the stored shapes, or else the likeliest.
Coding choose_coding(QuantisedTensor tensor, const std::string& module,
                     const std::vector<Coding>& codings) {
  for (const Coding& coding : codings) {
    tensor.coding = without_wholes(coding, tensor.rows, tensor.columns);
    const Parts parts = parts_of(tensor, module);
    if (has_shape(tensor.checkpoint->find(parts.codes.name), parts.codes) &&
        has_shape(tensor.checkpoint->find(parts.scales.name), parts.scales)) {
      return tensor.coding;
    }
  }
  return without_wholes(codings.at(0), tensor.rows, tensor.columns);
}

using IndexBuffer = std::array<int32_t, kIndicesAtOnce>;

std::span<const int32_t> read_indices(const QuantisedTensor& tensor, int first_column,
                                      IndexBuffer& buffer) {
  const auto indices =
      std::span(buffer).first(std::min(kIndicesAtOnce, tensor.columns - first_column));
  tensor.checkpoint->read_bytes(*tensor.group_indices, first_column * int64_t{sizeof(int32_t)},
                                std::as_writable_bytes(indices));
  return indices;
}

// Calls visit(column, place) with each column's place once the groups are sorted.
template <typename Visit>
void sort_groups(const QuantisedTensor& tensor, Visit visit) {
  const int size = tensor.coding.group_columns;
  std::vector<int> taken(tensor.group_count());
  IndexBuffer buffer;
  for (int column = 0; column < tensor.columns;) {
    for (const int32_t group : read_indices(tensor, column, buffer)) {
      if (group < 0 || group >= std::ssize(taken)) {
        tensor.reject(*tensor.group_indices,
                      fmt::format("puts column {} in group {}, but the groups go from 0 to {}",
                                  column, group, taken.size() - 1));
      }
      const int room = std::min(size, tensor.columns - group * size);
      if (taken[group] == room) {
        tensor.reject(
            *tensor.group_indices,
            fmt::format("has uneven groups: group {} has more than {} columns", group, room));
      }
      visit(column++, group * size + taken[group]++);
    }
  }
}

// The value of all of an I32 part's words, if they are equal.
std::optional<uint32_t> only_word_of(const QuantisedTensor& tensor, const StoredTensor& part) {
  constexpr int64_t kWordBytes = sizeof(uint32_t);
  const int64_t count = part.size_bytes / kWordBytes;
  std::array<uint32_t, kIndicesAtOnce> buffer;
  std::optional<uint32_t> only;
  for (int64_t at = 0; at < count; at += std::ssize(buffer)) {
    const auto words = std::span(buffer).first(std::min(std::ssize(buffer), count - at));
    tensor.checkpoint->read_bytes(part, at * kWordBytes, std::as_writable_bytes(words));
    if (!only) only = words[0];
    if (std::ranges::count(words, *only) != std::ssize(words)) return std::nullopt;
  }
  return only;
}

}  // namespace

void refuse_missing_tensor(std::string_view name) {
  fail_input(
      "the checkpoint has no tensor {}, which its config.json calls for\n"
      "  the files are incomplete, or belong to another config: download them again",
      name);
}

bool QuantisedTensor::is_stored(const Safetensors& checkpoint, std::string_view module) {
  return find_codes(checkpoint, std::string(module)) != nullptr;
}

std::optional<QuantisedTensor> QuantisedTensor::find(
    const Safetensors& checkpoint, const std::optional<Quantisation>& quantisation,
    const Module& module, int rows, int columns) {
  const std::string name(module.name);
  QuantisedTensor tensor{.checkpoint = &checkpoint, .rows = rows, .columns = columns};
  const StoredTensor* const codes = find_codes(checkpoint, name);
  if (!quantisation) {
    if (codes == nullptr) return std::nullopt;
    tensor.reject(*codes,
                  "is quantised, but config.json has no quantization_config that says how\n"
                  "  give it one, in the file or with --hf-overrides");
  }
  if (codes == nullptr && (checkpoint.find(name + ".weight") || !quantisation->coding_of(module))) {
    return std::nullopt;
  }
  tensor.coding = choose_coding(tensor, name, quantisation->possible_codings(module));
  const Parts parts = parts_of(tensor, name);
  if (codes != nullptr && codes->name != parts.codes.name) {
    tensor.reject(*codes, fmt::format("belongs to another quantisation than config.json's {}",
                                      quantisation->method));
  }
  const bool is_fp8 = tensor.coding.packing == Packing::kFp8;
  tensor.codes = require(tensor, parts.codes, {is_fp8 ? kFp8Type : "I32"});
  if (!is_fp8 && columns % 8 != 0) {
    tensor.reject(*tensor.codes, fmt::format("has {} inputs, which is no multiple of 8", columns));
  }
  tensor.scales = require(tensor, parts.scales, {"F16", "BF16", "F32"});

  // Symmetric ones from older tools store zero points too, unpacked and all 0.
  const StoredTensor* const zeros = checkpoint.find(parts.zeros.name);
  tensor.coding.stores_zeros |= !is_fp8 && zeros != nullptr && zeros->dtype == "I32";
  if (tensor.coding.stores_zeros) tensor.zeros = require(tensor, parts.zeros, {"I32"});
  // Kernels for symmetric GPTQ read no zeros, so some releases have the other version's unnoticed.
  if (tensor.coding.is_symmetric && only_word_of(tensor, *tensor.zeros)) {
    tensor.coding.stores_zeros = false;
  }

  if (tensor.coding.is_reordered || checkpoint.find(parts.group_indices.name)) {
    tensor.group_indices = require(tensor, parts.group_indices, {"I32"});
    bool is_reordered = false;
    // Tools that made no use of them have saved them as they were allocated: all 0, or all -1.
    if (const auto only = only_word_of(tensor, *tensor.group_indices); only != 0U && only != ~0U) {
      sort_groups(tensor, [&](int column, int place) { is_reordered |= column != place; });
    }
    tensor.coding.is_reordered = is_reordered;
  }
  return tensor;
}

void QuantisedTensor::read_column_order(std::span<int32_t> order) const {
  sort_groups(*this, [&](int column, int place) { order[place] = column; });
}

bool QuantisedTensor::has_order_of(const QuantisedTensor& other) const {
  if (coding.is_reordered != other.coding.is_reordered) return false;
  IndexBuffer ours;
  IndexBuffer theirs;
  for (int column = 0; coding.is_reordered && column < columns; column += kIndicesAtOnce) {
    if (!std::ranges::equal(read_indices(*this, column, ours),
                            read_indices(other, column, theirs))) {
      return false;
    }
  }
  return true;
}

void QuantisedTensor::reject(const StoredTensor& part, std::string_view problem) const {
  fail_input("{}: the tensor {} {}", checkpoint->path_of(part).string(), part.name, problem);
}

}  // namespace plimsoll
