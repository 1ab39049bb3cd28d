#include "models/decoder.h"

#include <variant>

#include "base/error.h"
#include "models/delta_net.h"

namespace plimsoll {
namespace {

constexpr int kMostLayers = 1024;
constexpr const char* kHeadName = "lm_head.weight";
constexpr const char* kTieField = "tie_word_embeddings";
constexpr int64_t kWidestAttention = 1 << 17;

using Mixer = std::variant<SelfAttention, DeltaNet>;
using Mlp = std::variant<GatedMlp, Experts>;

struct Layer {
  NormWeight mixer_norm;
  Mixer mixer;
  NormWeight mlp_norm;
  Mlp mlp;
};

class Decoder final : public Model {
 public:
  explicit Decoder(const DecoderSettings& settings)
      : spec_{.architecture = settings.architecture,
              .vocabulary_size = settings.vocabulary_size,
              .hidden_size = settings.hidden_size,
              .max_positions = settings.rope.max_positions,
              .spare_tensors = {"rotary_emb.inv_freq", kHeadName},
              .spare_prefixes = settings.spare_prefixes,
              .notice = settings.notice},
        rope_(spec_, settings.rope) {
    const int width = settings.hidden_size;
    const NormSettings norm = settings.attention.norm;
    const std::string embedding_name = settings.prefix + ".embed_tokens.weight";
    embedding_ =
        add_token_table(embedding_name, settings.ties_head ? TensorUse::kHead : TensorUse::kLookup);
    for (const LayerSettings& layer : settings.layers) {
      const std::string prefix = fmt::format("{}.layers.{}", settings.prefix, layers_.size());
      const size_t first_tensor = spec_.tensors.size();
      layers_.push_back({
          NormWeight(spec_, prefix + ".input_layernorm", width, norm),
          add_mixer(prefix, layer, settings.attention),
          NormWeight(spec_, prefix + ".post_attention_layernorm", width, norm),
          layer.experts
              ? Mlp(Experts(spec_, prefix + ".mlp", *layer.experts))
              : GatedMlp(spec_, prefix + ".mlp", settings.mlp_width, settings.has_mlp_bias),
      });
      for (TensorSpec& tensor : std::span(spec_.tensors).subspan(first_tensor)) {
        tensor.layer = spec_.layer_count() - 1;
      }
      declare_feeds(layers_.back());
    }
    final_norm_ = NormWeight(spec_, settings.prefix + ".norm", width, norm);
    head_ = settings.ties_head ? embedding_ : add_token_table(kHeadName, TensorUse::kHead);
    if (settings.ties_head) spec_.tie = {embedding_name, kHeadName, kTieField};
    if (settings.tower) tower_.emplace(spec_, *settings.tower);
  }

  const ModelSpec& spec() const override { return spec_; }

  void embed(Pass& pass, Bf16* hidden) const override {
    const Matrix& table = pass.matrix(embedding_);
    const bool is_divided = table.rows < spec_.vocabulary_size;
    pass.run(EmbedOp{table, pass.rows(), hidden,
                     is_divided ? pass.shard().tensor_rank() * table.rows : 0});
    if (is_divided) pass.run(SumOp{hidden, pass.rows(), table.columns});
  }

  void run_layers(Pass& pass, Bf16* hidden, int first_layer, int end_layer) const override {
    for (int index = first_layer; index < end_layer; ++index) {
      const Layer& layer = layers_[index];
      if (const auto* const attention = std::get_if<SelfAttention>(&layer.mixer)) {
        attention->run(pass, layer.mixer_norm.in(pass), rope_.in(pass), hidden);
      } else {
        std::get<DeltaNet>(layer.mixer).run(pass, layer.mixer_norm.in(pass), hidden);
      }
      std::visit([&](const auto& mlp) { mlp.run(pass, layer.mlp_norm.in(pass), hidden); },
                 layer.mlp);
    }
  }

  void compute_logits(Pass& pass, const Bf16* hidden, int rows, float* logits) const override {
    const Arena::Scope scope(pass.scratch());
    const Matrix& head = pass.matrix(head_);
    const int parts = spec_.vocabulary_size / head.rows;
    float* const own = parts > 1 ? pass.scratch().take<float>(int64_t{rows} * head.rows) : logits;
    pass.run(LinearOp{.input = hidden,
                      .rows = rows,
                      .norm = final_norm_.in(pass),
                      .weight = head,
                      .epilogue = Epilogue::kStoreFloat,
                      .output = own});
    if (parts > 1) pass.run(JoinColumnsOp{own, rows, head.rows, parts, logits});
  }

  void run_tower(Pass& pass, const TowerGroup& group, int first_block,
                 int end_block) const override {
    PLIMSOLL_CHECK(tower_.has_value());
    tower_->run(pass, group, first_block, end_block);
  }

 private:
  Mixer add_mixer(const std::string& prefix, const LayerSettings& layer,
                  AttentionSettings attention) {
    if (layer.delta_net) {
      return DeltaNet(spec_, prefix + ".linear_attn", *layer.delta_net, attention.norm.epsilon);
    }
    // A window that no context can fill is no window.
    if (layer.window_tokens < spec_.max_positions) {
      attention.shape.window_tokens = layer.window_tokens;
    }
    return SelfAttention(spec_, prefix + ".self_attn", attention);
  }

  void declare_feeds(const Layer& layer) {
    const auto inputs_of = [](const auto& block) { return block.input_matrices(); };
    spec_.feeds.push_back(layer.mixer_norm.feed_of(std::visit(inputs_of, layer.mixer)));
    // Not into experts: ranks would round their routers differently, and so choose differently.
    if (const auto* const mlp = std::get_if<GatedMlp>(&layer.mlp)) {
      spec_.feeds.push_back(layer.mlp_norm.feed_of(inputs_of(*mlp)));
    }
  }

  TensorId add_token_table(const std::string& name, TensorUse use) {
    const Extent tokens{"tokens", spec_.vocabulary_size, 1, Division::kEvenOrWhole};
    return spec_.add_matrix({divided_source(name, {tokens})}, spec_.hidden_size, use);
  }

  ModelSpec spec_;
  RopeWeight rope_;
  TensorId embedding_;
  std::vector<Layer> layers_;
  NormWeight final_norm_;
  TensorId head_;
  std::optional<VisionTower> tower_;
};

AttentionShape read_attention_shape(const Config& config, std::optional<int> default_head_size) {
  AttentionShape shape{.heads = config.get_count("num_attention_heads")};
  shape.kv_heads = config.get_count_or("num_key_value_heads", shape.heads);
  shape.head_size = config.get_count_or(
      "head_dim", default_head_size.value_or(config.get_count("hidden_size") / shape.heads));
  if (shape.heads % shape.kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} attention heads", shape.kv_heads,
                              shape.heads));
  }
  if (shape.head_size < 2 || int64_t{shape.heads} * shape.head_size > kWidestAttention) {
    config.reject("num_attention_heads",
                  fmt::format("is {}, with heads of {}: no model is so shaped", shape.heads,
                              shape.head_size));
  }
  return shape;
}

}  // namespace

DecoderSettings read_decoder(const Config& config, std::string architecture,
                             const FamilyDefaults& defaults) {
  if (const auto activation = config.get_or<std::string>("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    config.reject("hidden_act", fmt::format("is '{}', but only silu can run", activation));
  }
  const int layer_count = config.get_count("num_hidden_layers");
  if (layer_count > kMostLayers) {
    config.reject("num_hidden_layers", fmt::format("is {}, above {}", layer_count, kMostLayers));
  }
  const float epsilon = read_norm_epsilon(config, defaults.norm_epsilon);
  const AttentionShape shape = read_attention_shape(config, defaults.head_size);
  return {
      .architecture = std::move(architecture),
      .vocabulary_size = config.get_count("vocab_size"),
      .hidden_size = config.get_count("hidden_size"),
      .mlp_width = config.get_count("intermediate_size"),
      .ties_head = config.get_or(kTieField, false),
      .attention = {.shape = shape, .norm = {.epsilon = epsilon}},
      .rope = read_rope_table(config, shape.head_size, defaults.turned_share),
      .layers = std::vector<LayerSettings>(layer_count),
  };
}

float read_norm_epsilon(const Config& config, double fallback) {
  const auto epsilon = static_cast<float>(config.get_or("rms_norm_eps", fallback));
  if (!(epsilon >= 0 && epsilon < 1)) config.reject("rms_norm_eps", "must be from 0 to below 1");
  return epsilon;
}

int read_sliding_window(const Config& config) {
  return config.is_null("sliding_window") ? 0 : config.get_count_or("sliding_window", 4096);
}

std::unique_ptr<Model> make_decoder(const DecoderSettings& settings) {
  return std::make_unique<Decoder>(settings);
}

}  // namespace plimsoll
