#pragma once

// What a config's quantization_config says of the checkpoint's matrices.

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace plimsoll {

// How the codes of an [outputs, inputs] matrix lie in a file.
enum class Packing {
  kAwq,   // [inputs, words of outputs]
  kGptq,  // [words of inputs, outputs]
  kRows,  // [outputs, words of inputs], from compressed-tensors
  kFp8,   // [outputs, inputs]
};

// weight = (code - zero) * scale, with a scale and a zero for each group.
struct Coding {
  static constexpr int kWhole = 0;

  Packing packing = Packing::kFp8;
  int bits = 8;
  int group_rows = 1;          // or kWhole
  int group_columns = kWhole;  // or a multiple of 32; for FP8, of 128; for 6 bits, 16
  bool stores_zeros = false;   // else an integer code's zero is the middle of its range
  bool lowers_zeros = false;   // GPTQ's first version stores each one less 1
  bool is_reordered = false;   // act-order: a group's columns are scattered
  bool is_symmetric = false;   // the config says that even stored zeros are the middle
  bool has_offsets = false;    // GGUF: each group subtracts a number that is no whole step
};

enum class ModuleKind { kLayer, kHead, kEmbedding };

struct Module {
  std::string_view name;  // "model.layers.0.mlp.up_proj"
  ModuleKind kind = ModuleKind::kLayer;
};

struct Quantisation {
  struct Rule {
    std::function<bool(const Module&)> applies;
    std::optional<Coding> coding;  // none: the module is not quantised
  };

  std::string method;       // "awq", "gptq", "fp8", "compressed-tensors" or "gguf"
  std::vector<Rule> rules;  // the first that applies holds; at least one has a coding
  bool quantises_activations = false;
  bool quantises_cache = false;

  std::optional<Coding> coding_of(const Module& module) const;
  // For a module that is found to be quantised, whatever the rules say: the likeliest first.
  std::vector<Coding> possible_codings(const Module& module) const;
};

// None for an unquantised checkpoint. Throws an Error that names what cannot be read.
std::optional<Quantisation> read_quantisation(const Config& config);

// Where AutoGPTQ and AutoAWQ kept their settings before config.json had them.
struct OlderSettingsFile {
  std::string_view name;
  std::string_view method;
};
inline constexpr std::array<OlderSettingsFile, 2> kOlderSettingsFiles = {
    {{"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}}};

// The config, with such a file of the folder as its quantization_config if it has none.
Config with_older_settings(const Config& config, const std::filesystem::path& folder);

// The method that a value of --quantization names, such as "awq" for awq_marlin, if it names one.
std::optional<std::string_view> published_method_named(std::string_view flag_value);

// Throws if --quantization contradicts the checkpoint: if it names another method than the
// checkpoint's, or one that only a checkpoint can have. "fp8" suits an unquantised checkpoint too,
// and the other values that do are the caller's to check.
void check_quantization_flag(std::string_view flag_value,
                             const std::optional<Quantisation>& checkpoint);

}  // namespace plimsoll
