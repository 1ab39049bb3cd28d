#include "checkpoint/gguf/model_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "checkpoint/gguf/package.h"
#include "checkpoint/gguf/tensors.h"

namespace plimsoll::gguf {
namespace {

constexpr std::string_view kLeaf = ".weight";
constexpr std::string_view kSettingsKey = "quantization_config";
constexpr int kMostLayers = 1024;

// The members of a JSON object. Keys and texts are ours, so they need no escapes.
class Fields {
 public:
  template <typename Value>
  void add(std::string_view key, const Value& value) {
    members_.push_back(fmt::format(R"("{}": {})", key, value));
  }
  void add_text(std::string_view key, std::string_view text) {
    add(key, fmt::format(R"("{}")", text));
  }
  template <typename Value>
  void add_if_set(std::string_view key, const std::optional<Value>& value) {
    if (value) add(key, *value);
  }

  bool empty() const { return members_.empty(); }
  std::string text() const { return fmt::format("{{{}}}", fmt::join(members_, ", ")); }

 private:
  std::vector<std::string> members_;
};

class ConfigMaker {
 public:
  explicit ConfigMaker(const Package& package)
      : tensors_(package.file), header_(tensors_.header()) {
    if (package.has_projector || tensors_.has_vision_tensors()) {
      notices_.emplace_back("Only text is served: a GGUF model's vision tensors are not loaded.");
    }
  }

  Config make() {
    add_sizes();
    add_rope();
    if (tensors_.architecture() == "qwen35") add_delta_net();
    add_types();
    if (!notices_.empty()) fields_.add_text(kNoticeKey, fmt::to_string(fmt::join(notices_, " ")));
    return Config::parse(fields_.text(), header_.file().path().string());
  }

 private:
  bool has_tensor(std::string_view name) const { return tensors_.by_name().contains(name); }
  std::optional<double> number(std::string_view ending) const {
    return header_.find_number(tensors_.key(ending));
  }
  [[noreturn]] void reject(std::string_view ending, std::string_view problem) const {
    header_.reject(tensors_.key(ending), problem);
  }

  // Ollama lists a number for each layer, with 0 for those that have no attention.
  double kv_heads() const {
    constexpr std::string_view kEnding = "attention.head_count_kv";
    double heads = 0;
    header_.for_each_number(tensors_.key(kEnding), [&](int, double count) {
      if (!std::isfinite(count) || (heads != 0 && count != 0 && count != heads)) {
        reject(kEnding, "must be the same number for every layer");
      }
      if (count != 0) heads = count;
    });
    return heads != 0 ? heads : tensors_.get_count("attention.head_count");
  }

  void add_sizes() {
    const std::string& architecture = tensors_.architecture();
    const double window = number("attention.sliding_window").value_or(0);
    if (window > 0 && architecture != "llama") {
      reject("attention.sliding_window", "is set, but does not say which layers have a window");
    }
    if (window > 0) fields_.add("sliding_window", window);
    fields_.add_text("model_type", architecture == "qwen35" ? "qwen3_5_text"
                                   : window > 0             ? "mistral"
                                                            : architecture);
    const auto table = tensors_.by_name().find("model.embed_tokens.weight");
    if (table == tensors_.by_name().end()) {
      header_.reject("the tensor token_embd.weight", "is missing");
    }
    if (tensors_.layer_count() > kMostLayers) reject("block_count", "is above 1024");
    fields_.add("vocab_size", table->second.rows());
    fields_.add("num_hidden_layers", tensors_.layer_count());
    fields_.add("hidden_size", tensors_.get_count("embedding_length"));
    fields_.add("intermediate_size", tensors_.get_count("feed_forward_length"));
    fields_.add("max_position_embeddings", tensors_.get_count("context_length"));
    fields_.add("num_attention_heads", tensors_.get_count("attention.head_count"));
    fields_.add("num_key_value_heads", kv_heads());
    fields_.add("head_dim", tensors_.head_size());
    fields_.add_if_set("rms_norm_eps", number("attention.layer_norm_rms_epsilon"));
    fields_.add("tie_word_embeddings", !has_tensor("lm_head.weight"));
    fields_.add("attention_bias", has_tensor("model.layers.0.self_attn.q_proj.bias"));
    fields_.add("mlp_bias", has_tensor("model.layers.0.mlp.up_proj.bias"));
  }

  void add_rope() {
    fields_.add("rope_theta", number("rope.freq_base").value_or(10000));
    if (const std::optional<double> channels = number("rope.dimension_count")) {
      // Ollama writes the second for Llama, whatever a head's size.
      const int quotient =
          tensors_.get_count("embedding_length") / tensors_.get_count("attention.head_count");
      if (tensors_.architecture() == "qwen35") {
        fields_.add("partial_rotary_factor", *channels / std::max(tensors_.head_size(), 1));
      } else if (*channels != tensors_.head_size() && *channels != quotient) {
        reject("rope.dimension_count", "must be the size of a head for this architecture");
      }
    }
    add_rope_scaling();
    add_pair_factors();
  }

  void add_rope_scaling() {
    const auto type = header_.find_text(tensors_.key("rope.scaling.type")).value_or("linear");
    if (type != "none" && type != "linear" && type != "yarn") {
      reject("rope.scaling.type", fmt::format("is '{:.100}', but only linear and yarn run", type));
    }
    if (number("rope.scaling.attn_factor").value_or(1) != 1) {
      reject("rope.scaling.attn_factor", "must be 1");
    }
    const double factor =
        number("rope.scaling.factor").value_or(number("rope.scale_linear").value_or(0));
    if (type == "none" || factor == 0) return;
    Fields scaling;
    scaling.add_text("rope_type", type);
    scaling.add("factor", factor);
    scaling.add_if_set("original_max_position_embeddings",
                       number("rope.scaling.original_context_length"));
    scaling.add_if_set("attention_factor", number("rope.scaling.yarn_attn_factor"));
    scaling.add_if_set("beta_fast", number("rope.scaling.yarn_beta_fast"));
    scaling.add_if_set("beta_slow", number("rope.scaling.yarn_beta_slow"));
    fields_.add("rope_scaling", scaling.text());
  }

  // Conversion turns Llama 3's scaling into a tensor.
  void add_pair_factors() {
    const auto found = tensors_.by_name().find(kPairFactorsName);
    if (found == tensors_.by_name().end()) return;
    const Tensor& tensor = found->second;
    constexpr int64_t kMostPairs = 1024;
    std::vector<float> factors(std::min(tensor.rows(), kMostPairs));
    TensorReader reader(tensors_, tensor);
    for (int64_t pair = 0; tensor.columns() == 1 && pair < std::ssize(factors); ++pair) {
      reader.read_floats(pair, 0, std::span(factors).subspan(pair, 1));
    }
    if (tensor.rows() != tensors_.head_size() / 2 ||
        !std::ranges::all_of(factors, [](float it) { return it > 0 && std::isfinite(it); })) {
      header_.reject(kPairFactorsName, "must hold a factor above 0 for each pair of channels");
    }
    fields_.add("rope_pair_factors", fmt::format("[{}]", fmt::join(factors, ", ")));
  }

  void add_delta_net() {
    const int value_heads = tensors_.get_count("ssm.time_step_rank");
    fields_.add("linear_num_key_heads", tensors_.get_count("ssm.group_count"));
    fields_.add("linear_num_value_heads", value_heads);
    fields_.add("linear_key_head_dim", tensors_.get_count("ssm.state_size"));
    fields_.add("linear_value_head_dim", tensors_.get_count("ssm.inner_size") / value_heads);
    fields_.add("linear_conv_kernel_dim", tensors_.get_count("ssm.conv_kernel"));
    std::vector<std::string_view> types;
    for (int layer = 0; layer < tensors_.layer_count(); ++layer) {
      const bool attends =
          has_tensor(fmt::format("model.layers.{}.self_attn.q_proj.weight", layer));
      types.emplace_back(attends ? R"("full_attention")" : R"("linear_attention")");
    }
    fields_.add("layer_types", fmt::format("[{}]", fmt::join(types, ", ")));
  }

  void add_types() {
    Fields types;
    for (const auto& [name, tensor] : tensors_.by_name()) {
      // A DeltaNet's two tiny gates are multiplied in 16 bits.
      const bool is_gate =
          name.ends_with(".in_proj_a.weight") || name.ends_with(".in_proj_b.weight");
      const bool is_declared = name != tensor.listed.name && name.ends_with(kLeaf);
      if (!tensor.type->is_quantised() || is_gate || !is_declared) continue;
      types.add_text(name.substr(0, name.size() - kLeaf.size()), tensor.type->name);
    }
    if (types.empty()) return;
    fields_.add(kSettingsKey,
                fmt::format(R"({{"quant_method": "gguf", "types": {}}})", types.text()));
  }

  const Tensors tensors_;
  const Header& header_;
  Fields fields_;
  std::vector<std::string> notices_;
};

}  // namespace

Config read_config(const std::filesystem::path& model_path) {
  return ConfigMaker(Package::open(model_path)).make();
}

Quantisation read_quantisation(const Config& settings) {
  const std::optional<Config> types = settings.section("types");
  if (!types || types->keys().empty()) {
    settings.reject("quant_method", "is 'gguf', which only a GGUF file can be: give its path");
  }
  using Names = std::set<std::string, std::less<>>;
  std::map<const TensorType*, Names> modules;
  for (std::string& name : types->keys()) {
    const TensorType* const type = find_type(types->get<std::string>(name));
    if (type == nullptr || !type->is_quantised()) types->reject(name, "is not a quantised type");
    modules[type].insert(std::move(name));
  }
  Quantisation quantisation;
  for (auto& [type, names] : modules) {
    // Shared, since planning copies a model many times.
    const auto shared = std::make_shared<const Names>(std::move(names));
    quantisation.rules.push_back(
        {[shared](const Module& module) { return shared->contains(module.name); },
         Coding{.packing = Packing::kRows,
                .bits = type->bits,
                .group_columns = type->scale_columns,
                .has_offsets = type->has_minimums}});
  }
  return quantisation;
}

}  // namespace plimsoll::gguf
