#include "checkpoint/gguf/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

namespace plimsoll::gguf {
namespace {

constexpr auto kArchitectures =
    std::to_array<std::string_view>({"llama", "qwen2", "qwen3", "qwen35"});
constexpr int kMostParts = 256;
constexpr int kLargestCount = 1 << 24;

constexpr std::string_view kStoredLayers = "blk.";
constexpr std::string_view kDeclaredLayers = "model.layers.";

struct Renaming {
  std::string_view stored;
  std::string_view declared;
};

constexpr auto kOuterNames = std::to_array<Renaming>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
});

// A name is one of these, or one of these and ".weight" or ".bias". The first that fits holds.
constexpr auto kLayerNames = std::to_array<Renaming>({
    {"attn_norm", "input_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},  // llama.cpp's
    {"ssm_dt", "linear_attn.dt_bias"},       // Ollama's
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
});

struct LayerName {
  int layer;
  std::string_view rest;
};

std::optional<LayerName> split_layer(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  const size_t dot = name.find('.');
  int layer = 0;
  if (dot == std::string_view::npos ||
      std::from_chars(name.data(), name.data() + dot, layer).ptr != name.data() + dot) {
    return std::nullopt;
  }
  return LayerName{layer, name.substr(dot + 1)};
}

// An unknown name stays as it is.
std::string rename(std::string_view name, bool is_stored) {
  const auto layer = split_layer(name, is_stored ? kStoredLayers : kDeclaredLayers);
  const std::string_view rest = layer ? layer->rest : name;
  using Table = std::span<const Renaming>;
  for (auto [from, to] : layer ? Table(kLayerNames) : Table(kOuterNames)) {
    if (!is_stored) std::swap(from, to);
    if (!rest.starts_with(from)) continue;
    const std::string_view leaf = rest.substr(from.size());
    if (!leaf.empty() && leaf != ".weight" && leaf != ".bias") continue;
    if (!layer) return fmt::format("{}{}", to, leaf);
    return fmt::format("{}{}.{}{}", is_stored ? kDeclaredLayers : kStoredLayers, layer->layer, to,
                       leaf);
  }
  return std::string(name);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool fits(const Transposition& order, int64_t size) {
  return !order.changes_order() ||
         (size > order.first && (size - order.first) % order.unit == 0 &&
          (size - order.first) / order.unit % (order.outer * order.inner) == 0);
}

}  // namespace

int64_t Transposition::stored_place(int64_t place) const {
  if (!changes_order() || place < first) return place;
  const int64_t own_unit = (place - first) / unit % (outer * inner);
  return place + (own_unit % inner * outer + own_unit / inner - own_unit) * unit;
}

int64_t Tensor::columns() const {
  int64_t count = 1;
  for (size_t axis = 1; axis < listed.shape.size(); ++axis) count *= listed.shape[axis];
  return count;
}

Tensors::Tensors(const std::filesystem::path& file) {
  headers_.emplace_back(file);
  open_other_parts(file);
  constexpr std::string_view kKey = "general.architecture";
  architecture_ = header().find_text(kKey).value_or("");
  if (std::ranges::count(kArchitectures, architecture_) == 0) {
    header().reject(kKey, fmt::format("is '{:.100}', which Plimsoll cannot run from a GGUF file\n"
                                      "  it runs: {}",
                                      architecture_, fmt::join(kArchitectures, ", ")));
  }
  if (const auto kind = header().find_text("general.type"); kind && kind != "model") {
    header().reject("general.type", fmt::format("is '{:.100}', but only a model can run", *kind));
  }
  if (header().find_count(key("expert_count")).value_or(0) > 0) {
    header().reject(key("expert_count"), "is set, but only dense models run from GGUF files");
  }
  for (int index = 0; index < std::ssize(headers_); ++index) {
    for (const ListedTensor& listed : headers_[index].tensors()) add(listed, index);
  }
}

void Tensors::open_other_parts(const std::filesystem::path& first) {
  constexpr std::string_view kKey = "split.count";
  const int count = header().find_count(kKey).value_or(1);
  if (count <= 1) return;
  const auto ending = [&](int part) { return fmt::format("-{:05}-of-{:05}.gguf", part, count); };
  const std::string path = first.string();
  if (count > kMostParts || !path.ends_with(ending(1))) {
    header().reject(kKey, fmt::format("is {}: give the part whose name ends in {}, beside the rest",
                                      count, ending(1)));
  }
  for (int part = 2; part <= count; ++part) {
    const std::string other = path.substr(0, path.size() - ending(1).size()) + ending(part);
    if (!is_file(other)) {
      fail(ErrorKind::kNotFound, "the part {} is missing\n  download or copy all {} parts", other,
           count);
    }
    headers_.emplace_back(other);
  }
}

std::string Tensors::key(std::string_view ending) const {
  return fmt::format("{}.{}", architecture_, ending);
}

int Tensors::get_count(std::string_view ending) const {
  const std::optional<int> count = header().find_count(key(ending));
  if (!count) header().reject(key(ending), "is missing");
  if (*count == 0 || *count > kLargestCount) {
    header().reject(key(ending), fmt::format("is {}, but must be from 1 to 2^24", *count));
  }
  return *count;
}

int Tensors::head_size() const {
  return header().has(key("attention.key_length"))
             ? get_count("attention.key_length")
             : get_count("embedding_length") / get_count("attention.head_count");
}

int Tensors::layer_count() const {
  return get_count("block_count") - header().find_count(key("nextn_predict_layers")).value_or(0);
}

const Tensor& Tensors::find_stored(std::string_view stored_name) const {
  return tensors_.at(rename(stored_name, true));
}

std::string Tensors::stored_name(std::string_view name) const {
  std::string stored = rename(name, false);
  constexpr std::string_view kMlpNorm = "ffn_norm";
  if (const size_t at = stored.find(kMlpNorm); architecture_ == "qwen35" && at != stored.npos) {
    stored.replace(at, kMlpNorm.size(), "post_attention_norm");
  }
  return stored;
}

void Tensors::add(const ListedTensor& listed, int file_index) {
  const Header& own = headers_[file_index];
  const std::string& stored = listed.name;
  const auto reject = [&](std::string_view problem) {
    own.reject("the tensor " + stored, problem);
  };
  const bool is_vision = stored.starts_with("v.") || stored.starts_with("mm.");
  has_vision_tensors_ |= is_vision;
  const std::optional<LayerName> layer = split_layer(stored, kStoredLayers);
  const bool is_draft = stored.starts_with("mtp.") || (layer && layer->layer >= layer_count() &&
                                                       layer->layer < get_count("block_count"));
  if (is_vision || is_draft) return;

  Tensor tensor{.listed = listed, .type = find_type(listed.type_id), .file_index = file_index};
  if (tensor.type == nullptr) {
    reject(
        fmt::format("is {}, which cannot be read\n  these types can: {}; choose a file such as "
                    "Q4_K_M or Q8_0",
                    type_name(listed.type_id), readable_type_names()));
  }
  if (tensor.columns() % tensor.type->block_columns != 0) {
    reject(fmt::format("has rows of {}, but {} has blocks of {}", tensor.columns(),
                       tensor.type->name, tensor.type->block_columns));
  }
  const int64_t end_bytes = listed.file_offset_bytes + tensor.rows() * tensor.row_bytes();
  if (end_bytes > own.file().size_bytes()) {
    fail_input(
        "{} is truncated: it has {} bytes, but the tensor {} ends at {}\n"
        "  download or copy it again",
        own.file().path().string(), own.file().size_bytes(), stored, end_bytes);
  }
  std::string name = rename(stored, true);
  find_changes(name, tensor);
  if (!fits(tensor.row_order, tensor.rows()) || !fits(tensor.column_order, tensor.columns()) ||
      (tensor.type->is_quantised() && tensor.column_order.changes_order() &&
       tensor.column_order.unit % CodeGroup::kColumns != 0)) {
    reject("does not divide into the heads that the metadata gives");
  }
  if (!tensors_.emplace(std::move(name), std::move(tensor)).second) reject("appears twice");
}

void Tensors::find_changes(std::string_view name, Tensor& tensor) const {
  // llama.cpp's RoPE turns neighbouring channels, and the original a channel from each half.
  if (architecture_ == "llama" && (contains(name, ".q_proj.") || contains(name, ".k_proj."))) {
    tensor.row_order = {.outer = 2, .inner = head_size() / 2};
  }
  if (architecture_ != "qwen35") return;
  if (contains(name, ".linear_attn.")) return find_delta_net_changes(name, tensor);
  if (name.ends_with("norm.weight")) tensor.change = ValueChange::kOneAdded;
}

// The value heads of one key head were neighbours. Both converters deal them out in turn.
void Tensors::find_delta_net_changes(std::string_view name, Tensor& tensor) const {
  if (name.ends_with(".A_log")) tensor.change = ValueChange::kNegatedExponential;
  if (!header().find_flag(key("ssm.v_head_reordered")).value_or(true)) return;
  const int64_t key_heads = get_count("ssm.group_count");
  const int64_t value_heads = get_count("ssm.time_step_rank");
  Transposition order{.outer = key_heads,
                      .inner = value_heads / key_heads,
                      .unit = std::max<int64_t>(get_count("ssm.inner_size") / value_heads, 1)};
  if (contains(name, ".in_proj_qkv.") || contains(name, ".conv1d.")) {
    order.first = 2 * key_heads * get_count("ssm.state_size");
  } else if (contains(name, ".out_proj.")) {
    tensor.column_order = order;
    return;
  } else if (contains(name, ".norm.")) {
    return;
  } else if (!contains(name, ".in_proj_z.")) {
    order.unit = 1;
  }
  tensor.row_order = order;
}

}  // namespace plimsoll::gguf
