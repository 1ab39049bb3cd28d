#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/log.h"

namespace plimsoll {
namespace {

constexpr double kTurnRadians = 2 * std::numbers::pi;
constexpr double kMostPositions = 1 << 24;  // beyond this, a float cannot tell positions apart

double positive(const Config& config, std::string_view key, std::optional<double> fallback = {}) {
  const double value = fallback ? config.get_or(key, *fallback) : config.get<double>(key);
  if (!(value > 0 && std::isfinite(value))) config.reject(key, "must be a number above 0");
  return value;
}

double read_base(const Config& config, const std::optional<Config>& parameters) {
  if (parameters && parameters->has("rope_theta")) return positive(*parameters, "rope_theta");
  if (config.has("rope_theta")) return positive(config, "rope_theta");
  constexpr double kOriginalBase = 10000;
  log_warning("config.json has no rope_theta; using {}, as transformers does", kOriginalBase);
  return kOriginalBase;
}

// Slows a pair by `factor`, wholly when `share` is 1 and not at all when it is 0.
void stretch(RotaryPair& pair, double factor, double share) {
  share = std::clamp(share, 0.0, 1.0);
  pair.radians_per_position =
      static_cast<float>(pair.radians_per_position * (1 - share + share / factor));
}

void scale_as_llama3(const Config& parameters, RopeTable& table) {
  const double factor = positive(parameters, "factor");
  const double low = positive(parameters, "low_freq_factor");
  const double high = positive(parameters, "high_freq_factor");
  const double trained_positions = positive(parameters, "original_max_position_embeddings");
  if (high < low) parameters.reject("high_freq_factor", "must not be below low_freq_factor");
  for (RotaryPair& pair : table.pairs) {
    const double turns = trained_positions * pair.radians_per_position / kTurnRadians;
    stretch(pair, factor, turns < low ? 1 : turns >= high ? 0 : (high - turns) / (high - low));
  }
}

float yarn_attention_scale(const Config& parameters, double factor) {
  const auto magnitude = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const double weight = parameters.get_or("mscale", 0.0);
  const double all_weight = parameters.get_or("mscale_all_dim", 0.0);
  const double derived =
      weight != 0 && all_weight != 0 ? magnitude(weight) / magnitude(all_weight) : magnitude(1);
  return static_cast<float>(positive(parameters, "attention_factor", derived));
}

void scale_as_yarn(const Config& parameters, double base, RopeTable& table) {
  const double trained_positions =
      positive(parameters, "original_max_position_embeddings", table.max_positions);
  const double factor = positive(parameters, "factor", table.max_positions / trained_positions);
  const auto pair_count = static_cast<double>(table.pairs.size());
  const auto pair_that_turns = [&](double turns) {
    return pair_count * std::log(trained_positions / (turns * kTurnRadians)) / std::log(base);
  };
  double first = pair_that_turns(positive(parameters, "beta_fast", 32));
  double last = pair_that_turns(positive(parameters, "beta_slow", 1));
  if (parameters.get_or("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pair_count - 1);
  for (size_t index = 0; index < table.pairs.size(); ++index) {
    stretch(table.pairs[index], factor,
            (static_cast<double>(index) - first) / std::max(last - first, 1e-3));
  }
  table.scale = yarn_attention_scale(parameters, factor);
  table.max_positions = std::max(
      table.max_positions, static_cast<int>(std::min(trained_positions * factor, kMostPositions)));
}

// As in transformers, the older spelling wins where a user has added it beside the newer.
std::optional<Config> scaling_of(const Config& config) {
  return config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

int read_turned_channels(const Config& config, int head_size, std::optional<double> default_share) {
  constexpr const char* kKey = "partial_rotary_factor";
  double share = default_share.value_or(1);
  for (const std::optional<Config>& section :
       {std::optional(config), config.section("rope_parameters"), scaling_of(config)}) {
    if (!section) continue;
    share = section->get_or(kKey, share);
    if (!default_share && share != 1) section->reject(kKey, "must be 1 for this architecture");
    if (!(share > 0 && share <= 1)) section->reject(kKey, "must be above 0, and at most 1");
  }
  return static_cast<int>(head_size * share);
}

constexpr int kAxes = 3;

std::vector<int64_t> read_sections(const Config& config, std::vector<int64_t> default_sections) {
  const Config scaling = scaling_of(config).value_or(config);
  auto sections = scaling.get_or("mrope_section", std::move(default_sections));
  if (sections.size() != kAxes) scaling.reject("mrope_section", "must list three numbers");
  return sections;
}

}  // namespace

RopeTable read_rope_table(const Config& config, int head_size, std::optional<double> turned_share) {
  const std::optional<Config> parameters = config.section("rope_parameters");
  const std::optional<Config> scaling = scaling_of(config);
  const double base =
      read_base(config, scaling && scaling->has("rope_theta") ? scaling : parameters);
  const int channels = read_turned_channels(config, head_size, turned_share);

  RopeTable table{.max_positions = config.get_count("max_position_embeddings")};
  for (int pair = 0; pair < channels / 2; ++pair) {
    table.pairs.push_back({static_cast<float>(std::pow(base, -2.0 * pair / channels))});
  }
  // A GGUF file has these in place of the settings that they were computed from.
  constexpr std::string_view kFactorsKey = "rope_pair_factors";
  if (const auto factors = config.find<std::vector<double>>(kFactorsKey)) {
    if (factors->size() != table.pairs.size() ||
        !std::ranges::all_of(*factors, [](double it) { return it > 0; })) {
      config.reject(kFactorsKey, "must list a number above 0 for each pair of channels");
    }
    for (size_t pair = 0; pair < factors->size(); ++pair)
      stretch(table.pairs[pair], (*factors)[pair], 1);
  }
  if (!scaling) return table;

  const std::string_view type_key = scaling->has("rope_type") ? "rope_type" : "type";
  const auto type = scaling->get_or<std::string>(type_key, scaling->has("factor") ? "" : "default");
  if (type == "llama3") {
    scale_as_llama3(*scaling, table);
  } else if (type == "yarn") {
    scale_as_yarn(*scaling, base, table);
  } else if (type == "linear") {
    for (RotaryPair& pair : table.pairs) stretch(pair, positive(*scaling, "factor"), 1);
  } else if (type != "default" && type != "mrope") {  // M-RoPE's axes are all equal for text
    scaling->reject(
        type_key, fmt::format("is '{}', but only default, llama3, linear and yarn can run", type));
  }
  return table;
}

void chunk_rope_axes(const Config& config, std::vector<int64_t> default_sections,
                     RopeTable& table) {
  const std::vector<int64_t> sections = read_sections(config, std::move(default_sections));
  for (int pair = 0; pair < std::ssize(table.pairs); ++pair) {
    table.pairs[pair].axis = pair < sections[0] ? 0 : pair - sections[0] < sections[1] ? 1 : 2;
  }
}

void interleave_rope_axes(const Config& config, std::vector<int64_t> default_sections,
                          RopeTable& table) {
  const std::vector<int64_t> sections = read_sections(config, std::move(default_sections));
  for (int pair = 0; pair < std::ssize(table.pairs); ++pair) {
    table.pairs[pair].axis = pair / kAxes < sections[pair % kAxes] ? pair % kAxes : 0;
  }
}

}  // namespace plimsoll
