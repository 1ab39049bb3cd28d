#include "checkpoint/quantisation_methods.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "checkpoint/module_pattern.h"

namespace plimsoll {
namespace {

using Names = std::vector<std::string>;
using Rules = std::vector<Quantisation::Rule>;

constexpr int kIntegerGroupStep = 32;
constexpr int kFp8GroupStep = 128;
constexpr int64_t kLargestGroup = 1 << 24;

// Tools have renamed many fields.
std::string_view spelling_in(const Config& settings, std::string_view usual,
                             std::string_view other) {
  return !settings.has(usual) && settings.has(other) ? other : usual;
}

void require_one_of(const Config& settings, std::string_view key,
                    std::initializer_list<std::string_view> allowed) {
  const std::string value = lowercase_field(settings, key, std::string(*allowed.begin()));
  if (std::ranges::count(allowed, value) == 0) {
    refuse_quantisation(settings, key, fmt::format("is '{}'", value));
  }
}

void require_flag(const Config& settings, std::string_view key, bool wanted) {
  if (settings.get_or(key, wanted) != wanted) {
    refuse_quantisation(settings, key, fmt::format("is {}", !wanted));
  }
}

bool is_set(const Config& settings, std::string_view key) {
  return settings.has_section(key) ? !settings.section(key).value().keys().empty()
                                   : settings.has(key);
}

int read_bits(const Config& settings, std::string_view key, std::initializer_list<int> allowed) {
  const auto bits = settings.get<int64_t>(key);
  if (std::ranges::count(allowed, bits) == 0) {
    refuse_quantisation(settings, key, fmt::format("is {}", bits));
  }
  return static_cast<int>(bits);
}

int checked_group(const Config& settings, std::string_view key, int64_t size, int step) {
  if (size == -1) return Coding::kWhole;
  if (size < 1 || size > kLargestGroup || size % step != 0) {
    refuse_quantisation(settings, key,
                        step == 1 ? fmt::format("has groups of {} rows", size)
                                  : fmt::format("has groups of {}, no multiple of {}", size, step));
  }
  return static_cast<int>(size);
}

int read_group(const Config& settings, std::string_view key, int step) {
  return checked_group(settings, key, settings.get<int64_t>(key), step);
}

void read_block(const Config& settings, std::string_view key, Coding& coding) {
  const auto block = settings.get<std::vector<int64_t>>(key);
  if (block.size() != 2) settings.reject(key, "must be two numbers: rows and columns");
  coding.group_rows = checked_group(settings, key, block[0], 1);
  coding.group_columns = checked_group(settings, key, block[1], kFp8GroupStep);
}

auto is_kind(ModuleKind kind) {
  return [kind](const Module& module) { return module.kind == kind; };
}

auto matching(ModulePattern pattern) {
  return
      [pattern = std::move(pattern)](const Module& module) { return pattern.matches(module.name); };
}

// AutoAWQ looks for each entry anywhere in a name, and transformers takes it as a pattern.
void leave_out_listed(const Config& settings, Rules& rules) {
  for (const char* const key : {"modules_to_not_convert", "ignored_layers"}) {
    for (const std::string& entry : settings.get_or<Names>(key, {})) {
      if (entry.find_first_of("*^$\\[(|") != std::string::npos) {
        rules.push_back({matching({entry.starts_with('*') ? "." + entry : entry, settings, key})});
        continue;
      }
      if (entry.empty()) continue;
      rules.push_back({[entry](const Module& module) {
        const size_t at = module.name.find(entry);
        if (at == std::string_view::npos) return false;
        // "layers.1" is not in "layers.10", nor "mlp.gate" in "mlp.gate_proj".
        const std::string_view rest = module.name.substr(at + entry.size());
        return rest.empty() || rest.starts_with('.') || entry.ends_with('.') ||
               entry.ends_with('_');
      }});
    }
  }
}

// `settings` is the whole config, or an entry of `dynamic` that changes some of it.
Coding with_gptq_fields(Coding coding, const Config& settings) {
  if (settings.has("bits")) coding.bits = read_bits(settings, "bits", {4, 8});
  if (settings.has("group_size")) {
    coding.group_columns = read_group(settings, "group_size", kIntegerGroupStep);
  }
  coding.is_reordered = settings.get_or("desc_act", coding.is_reordered) &&
                        !settings.get_or("static_groups", false) &&
                        coding.group_columns != Coding::kWhole;
  coding.is_symmetric = settings.get_or("sym", coding.is_symmetric);
  require_one_of(settings, "pack_dtype", {"int32", "torch.int32"});
  if (is_set(settings, "adapter")) refuse_quantisation(settings, "adapter", "adds a correction");
  return coding;
}

void add_dynamic_rules(const Config& settings, const Coding& usual, Rules& rules) {
  const std::optional<Config> dynamic = settings.section("dynamic");
  if (!dynamic) return;
  Rules changes;  // GPTQModel tries the exclusions first
  for (const std::string& key : dynamic->keys()) {
    const bool excludes = key.starts_with("-:");
    auto applies =
        matching({excludes || key.starts_with("+:") ? key.substr(2) : key, settings, "dynamic"});
    if (excludes) {
      rules.push_back({applies});
    } else {
      changes.push_back({applies, with_gptq_fields(usual, dynamic->section(key).value())});
    }
  }
  rules.insert(rules.end(), changes.begin(), changes.end());
}

// One of compressed-tensors' config_groups.
Coding read_scheme(const Config& settings, const Config& group, const Config& weights) {
  const Config& has_format = group.has("format") ? group : settings;
  const bool is_float = lowercase_field(weights, "type", "int") == "float";
  if (is_float) {
    require_one_of(has_format, "format", {"float-quantized", "naive-quantized"});
    require_flag(weights, "symmetric", true);
  } else {
    require_one_of(weights, "type", {"int"});
    if (const std::optional<Config> inputs = group.section("input_activations")) {
      refuse_quantisation(group, "input_activations",
                          fmt::format("asks for W{}A{} with integer weights",
                                      weights.get_or<int64_t>("num_bits", 8),
                                      inputs->get_or<int64_t>("num_bits", 8)));
    }
    require_one_of(has_format, "format", {"pack-quantized"});
  }
  Coding coding{.packing = is_float ? Packing::kFp8 : Packing::kRows,
                .bits = is_float ? read_bits(weights, "num_bits", {8})
                                 : read_bits(weights, "num_bits", {4, 8}),
                .stores_zeros = !weights.get_or("symmetric", true)};
  const auto group_size = weights.get_or<int64_t>("group_size", 0);
  const char* const implied = group_size > 0 ? "group" : group_size == 0 ? "tensor" : "channel";
  const std::string strategy = lowercase_field(weights, "strategy", implied);
  if (strategy == "group") {
    coding.group_columns =
        read_group(weights, "group_size", is_float ? kFp8GroupStep : kIntegerGroupStep);
    coding.is_reordered = weights.is_flag("actorder")
                              ? weights.get<bool>("actorder")
                              : lowercase_field(weights, "actorder", "") == "group" ||
                                    lowercase_field(weights, "actorder", "") == "dynamic";
  } else if (strategy == "block" && is_float) {
    read_block(weights, "block_structure", coding);
  } else if (strategy == "tensor" && !coding.stores_zeros) {
    coding.group_rows = Coding::kWhole;
  } else if (strategy != "channel") {
    refuse_quantisation(weights, "strategy", fmt::format("is '{}'", strategy));
  }
  return coding;
}

// Where several targets match, compressed-tensors prefers them in this order.
enum class TargetKind { kName, kPattern, kClass };

TargetKind kind_of_target(const std::string& target) {
  if (target == "Linear" || target == "Embedding") return TargetKind::kClass;
  return target.starts_with("re:") ? TargetKind::kPattern : TargetKind::kName;
}

std::function<bool(const Module&)> targeting(const std::string& target, const Config& settings,
                                             std::string_view key) {
  if (target == "Embedding") return is_kind(ModuleKind::kEmbedding);
  if (target == "Linear") return std::not_fn(is_kind(ModuleKind::kEmbedding));
  if (target.starts_with("re:")) return matching({target.substr(3), settings, key});
  return [target](const Module& module) { return module.name == target; };
}

}  // namespace

void refuse_quantisation(const Config& settings, std::string_view key, std::string_view what) {
  settings.reject(key, fmt::format("{}, a quantisation that Plimsoll cannot read\n"
                                   "  it reads AWQ (GEMM, 4 bits), GPTQ (4 or 8 bits), FP8, and "
                                   "compressed-tensors in W4A16, W8A16 or FP8\n"
                                   "  use one of those, or the model's unquantised checkpoint",
                                   what));
}

std::string lowercase_field(const Config& settings, std::string_view key, std::string fallback) {
  return lower_case(settings.get_or(key, std::move(fallback)));
}

Quantisation read_awq(const Config& settings) {
  for (const char* const key : {"version", "format", "checkpoint_format"}) {
    require_one_of(settings, key, {"gemm"});
  }
  if (lowercase_field(settings, "backend", "") == "llm-awq") {
    refuse_quantisation(settings, "backend", "is 'llm-awq'");
  }
  // GEMM stores zeros even where zero_point is false.
  const Coding coding{
      .packing = Packing::kAwq,
      .bits = read_bits(settings, spelling_in(settings, "bits", "w_bit"), {4}),
      .group_columns = read_group(settings, spelling_in(settings, "group_size", "q_group_size"),
                                  kIntegerGroupStep),
      .stores_zeros = true};
  Rules rules = {{is_kind(ModuleKind::kEmbedding)}};
  if (!settings.get_or("lm_head", false)) rules.push_back({is_kind(ModuleKind::kHead)});
  leave_out_listed(settings, rules);
  add_dynamic_rules(settings, coding, rules);
  rules.push_back({[](const Module&) { return true; }, coding});
  return {.rules = std::move(rules)};
}

Quantisation read_gptq(const Config& settings) {
  const std::string_view format_key = spelling_in(settings, "checkpoint_format", "format");
  require_one_of(settings, format_key, {"gptq", "gptq_v2"});
  require_flag(settings, "is_marlin_format", false);
  if (settings.has("rotation")) refuse_quantisation(settings, "rotation", "turns the weights");
  const Coding coding =
      with_gptq_fields({.packing = Packing::kGptq,
                        .bits = read_bits(settings, "bits", {4, 8}),
                        .stores_zeros = true,
                        .lowers_zeros = lowercase_field(settings, format_key, "gptq") == "gptq",
                        .is_symmetric = true},
                       settings);
  Rules rules = {{is_kind(ModuleKind::kEmbedding)}};
  if (!settings.get_or("lm_head", false)) rules.push_back({is_kind(ModuleKind::kHead)});
  leave_out_listed(settings, rules);
  if (Names listed = settings.strings_within("modules_in_block_to_quantize"); !listed.empty()) {
    rules.push_back({[listed = std::move(listed)](const Module& module) {
      const auto ends_name = [&](const std::string& name) { return module.name.ends_with(name); };
      return module.kind == ModuleKind::kLayer && std::ranges::none_of(listed, ends_name);
    }});
  }
  add_dynamic_rules(settings, coding, rules);
  rules.push_back({[](const Module&) { return true; }, coding});
  return {.rules = std::move(rules)};
}

Quantisation read_fp8(const Config& settings) {
  require_one_of(settings, "fmt", {"e4m3"});
  require_one_of(settings, "scale_fmt", {"float", "ue8m0"});
  Coding coding{.group_rows = Coding::kWhole};
  if (settings.has("weight_block_size")) read_block(settings, "weight_block_size", coding);
  Rules rules;
  leave_out_listed(settings, rules);
  rules.push_back({is_kind(ModuleKind::kLayer), coding});
  return {.rules = std::move(rules),
          .quantises_activations = true,
          .quantises_cache = settings.has("kv_cache_scheme")};
}

Quantisation read_compressed_tensors(const Config& settings) {
  if (is_set(settings, "transform_config")) {
    refuse_quantisation(settings, "transform_config", "asks for transforms");
  }
  if (const std::optional<Config> sparsity = settings.section("sparsity_config")) {
    require_one_of(*sparsity, "format", {"dense"});
  }
  Quantisation quantisation{.quantises_cache = is_set(settings, "kv_cache_scheme")};
  for (const std::string& target : settings.get_or<Names>("ignore", {})) {
    quantisation.rules.push_back({targeting(target, settings, "ignore")});
  }
  const size_t ignoring_rules = quantisation.rules.size();
  const std::optional<Config> groups = settings.section("config_groups");
  for (const TargetKind kind : {TargetKind::kName, TargetKind::kPattern, TargetKind::kClass}) {
    for (const std::string& key : groups ? groups->keys() : Names()) {
      const Config group = groups.value().section(key).value();
      const std::optional<Config> weights = group.section("weights");
      quantisation.quantises_activations |=
          group.has("input_activations") || group.has("output_activations");
      if (!weights) continue;
      const Coding coding = read_scheme(settings, group, *weights);
      for (const std::string& target : group.get<Names>("targets")) {
        if (kind_of_target(target) != kind) continue;
        quantisation.rules.push_back({targeting(target, group, "targets"), coding});
      }
    }
  }
  if (quantisation.rules.size() == ignoring_rules) {
    refuse_quantisation(settings, "config_groups", "covers no weights");
  }
  return quantisation;
}

}  // namespace plimsoll
