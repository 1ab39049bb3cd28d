#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "checkpoint/quantisation.h"
#include "checkpoint/safetensors.h"

namespace plimsoll {

[[noreturn]] void refuse_missing_tensor(std::string_view name);

// The stored tensors that make up one quantised [rows, columns] matrix, with checked shapes.
struct QuantisedTensor {
  const Safetensors* checkpoint = nullptr;
  int rows = 0;
  int columns = 0;
  Coding coding;  // with no kWhole, and is_reordered as the file has it
  const StoredTensor* codes = nullptr;
  const StoredTensor* scales = nullptr;
  const StoredTensor* zeros = nullptr;          // if coding.stores_zeros, and perhaps if not
  const StoredTensor* group_indices = nullptr;  // if coding.is_reordered, and perhaps if not

  // Whether the files hold codes for the module, of any kind that can be read.
  static bool is_stored(const Safetensors& checkpoint, std::string_view module);
  // None if the module is stored unquantised. Throws an Error that names the tensor and the file
  // if a part is missing or misshapen, or if the groups are uneven.
  static std::optional<QuantisedTensor> find(const Safetensors& checkpoint,
                                             const std::optional<Quantisation>& quantisation,
                                             const Module& module, int rows, int columns);

  // Whether a row of the file runs along the outputs.
  bool is_transposed() const {
    return coding.packing == Packing::kAwq || coding.packing == Packing::kGptq;
  }
  int group_count() const { return (columns + coding.group_columns - 1) / coding.group_columns; }

  // For a reordered one: the columns of the first group, then those of the second, and so on.
  void read_column_order(std::span<int32_t> order) const;
  bool has_order_of(const QuantisedTensor& other) const;

  // Throws "<file>: the tensor <name> <problem>".
  [[noreturn]] void reject(const StoredTensor& part, std::string_view problem) const;
};

}  // namespace plimsoll
