#include "checkpoint/quantisation.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "checkpoint/file.h"
#include "checkpoint/gguf/model_config.h"
#include "checkpoint/quantisation_methods.h"

namespace plimsoll {
namespace {

struct Method {
  std::string_view name;
  Quantisation (*read)(const Config&);
};

constexpr auto kMethods = std::to_array<Method>({
    {"awq", read_awq},
    {"gptq", read_gptq},
    {"fp8", read_fp8},
    {"compressed-tensors", read_compressed_tensors},
    {"gguf", gguf::read_quantisation},
});

// vLLM's names for its kernels, and other spellings.
constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"awq_marlin", "awq"},
    {"auto_awq", "awq"},
    {"gptq_marlin", "gptq"},
    {"gptq_bitblas", "gptq"},
    {"auto_gptq", "gptq"},
    {"compressed_tensors", "compressed-tensors"},
});

std::optional<Config> find_settings(const Config& config) {
  for (const char* const key : {"quantization_config", "compression_config"}) {
    std::optional<Config> settings = config.section(key);
    if (settings && !settings->keys().empty()) return settings;
  }
  const std::optional<Config> text = config.section("text_config");
  return text ? text->section("quantization_config") : std::nullopt;
}

std::string method_name(const Config& settings) {
  if (settings.has("quant_method")) return lowercase_field(settings, "quant_method", "");
  if (settings.has("load_in_4bit") || settings.has("load_in_8bit")) return "bitsandbytes";
  refuse_quantisation(settings, "quant_method", "is missing, as in MLX's checkpoints");
}

}  // namespace

std::optional<Coding> Quantisation::coding_of(const Module& module) const {
  const auto rule = std::ranges::find_if(rules, [&](const Rule& it) { return it.applies(module); });
  return rule == rules.end() ? std::nullopt : rule->coding;
}

std::vector<Coding> Quantisation::possible_codings(const Module& module) const {
  std::vector<Coding> codings;
  for (const bool wanted : {true, false}) {
    for (const Rule& rule : rules) {
      if (rule.coding && rule.applies(module) == wanted) codings.push_back(*rule.coding);
    }
  }
  if (method == "fp8") {  // whose config has no word for a scale in each row
    codings.push_back({.group_rows = 1});
  }
  return codings;
}

std::optional<Quantisation> read_quantisation(const Config& config) {
  const std::optional<Config> settings = find_settings(config);
  if (!settings || settings->keys().empty()) return std::nullopt;
  const std::string name = method_name(*settings);
  const auto* const method =
      std::ranges::find(kMethods, published_method_named(name).value_or(""), &Method::name);
  if (method == kMethods.end()) {
    refuse_quantisation(*settings, "quant_method", fmt::format("is '{}'", name));
  }
  Quantisation quantisation = method->read(*settings);
  quantisation.method = method->name;
  return quantisation;
}

Config with_older_settings(const Config& config, const std::filesystem::path& folder) {
  for (const auto& [name, method] : kOlderSettingsFiles) {
    if (!is_file(folder / name) || find_settings(config)) continue;
    const Config settings = Config::read(folder / name);
    return config.with_section(
        "quantization_config",
        settings.has("quant_method") ? settings : settings.with_text("quant_method", method));
  }
  return config;
}

std::optional<std::string_view> published_method_named(std::string_view flag_value) {
  for (const Method& method : kMethods) {
    if (method.name == flag_value) return method.name;
  }
  for (const auto& [synonym, name] : kSynonyms) {
    if (synonym == flag_value) return name;
  }
  return std::nullopt;
}

void check_quantization_flag(std::string_view flag_value,
                             const std::optional<Quantisation>& checkpoint) {
  const std::optional<std::string_view> named = published_method_named(flag_value);
  if (checkpoint && named != checkpoint->method) {
    fail_input(
        "--quantization is {}, but the checkpoint is already quantised with {}\n"
        "  leave the flag out, or use the model's unquantised checkpoint",
        flag_value, checkpoint->method);
  }
  if (!checkpoint && named && named != "fp8") {
    fail_input(
        "--quantization is {}, but the checkpoint is not quantised\n"
        "  use the model's {} release, or quantise it as it loads with int8, int4 or fp8",
        flag_value, *named);
  }
}

}  // namespace plimsoll
