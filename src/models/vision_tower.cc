#include "models/vision_tower.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {
namespace {

// Rows then start where a GPU's widest loads may. Qwen2.5-VL's MLP is 3,420 wide.
constexpr int kWidthGranule = 16;

struct Layer {
  std::vector<std::string> names;  // stacked
  int rows = 0;                    // of each
  int columns = 0;
  bool has_bias = true;
  bool pads_rows = false;
  bool pads_columns = false;
};

std::pair<TensorId, TensorId> add_layer(ModelSpec& spec, const std::string& prefix,
                                        const Layer& layer) {
  const auto padding_of = [](bool pads, int width) {
    return pads ? round_up(width, kWidthGranule) - width : 0;
  };
  const auto sources = [&](std::string_view leaf) {
    std::vector<TensorSource> parts;
    parts.reserve(layer.names.size());
    for (const std::string& name : layer.names) {
      parts.push_back({.name = fmt::format("{}{}.{}", prefix, name, leaf),
                       .rows = layer.rows,
                       .padding_rows = padding_of(layer.pads_rows, layer.rows)});
    }
    return parts;
  };
  const TensorId weight = spec.add_matrix(sources("weight"), layer.columns, TensorUse::kTower);
  spec.tensors[weight.index].is_never_quantised = true;
  spec.tensors[weight.index].padding_columns = padding_of(layer.pads_columns, layer.columns);
  return {weight, layer.has_bias ? spec.add_vector(sources("bias")) : TensorId()};
}

// The first half of the pairs follow a patch's row, and the second its column.
RopeTable patch_rope_table(int head_size) {
  constexpr double kBase = 10000;
  RopeTable table;
  for (const int axis : {1, 2}) {
    for (int pair = 0; pair < head_size / 4; ++pair) {
      table.pairs.push_back({static_cast<float>(std::pow(kBase, -4.0 * pair / head_size)), axis});
    }
  }
  return table;
}

// Calls work(first_row, rows) for slices, so that only attention takes memory for every patch.
template <typename Work>
void in_slices(Pass& pass, int granule, const Work& work) {
  const int slice_rows = std::max(pass.traits().tower_slice_patches / granule, 1) * granule;
  for (int first = 0; first < pass.rows(); first += slice_rows) {
    const Arena::Scope scope(pass.scratch());
    work(int64_t{first}, std::min(slice_rows, pass.rows() - first));
  }
}

template <typename Affine>
void multiply(Pass& pass, const Affine& layer, const Bf16* input, int rows, Bf16* output,
              Epilogue epilogue = Epilogue::kStore) {
  pass.run(LinearOp{.input = input,
                    .rows = rows,
                    .weight = pass.matrix(layer.weight),
                    .bias = pass.values(layer.bias),
                    .epilogue = epilogue,
                    .output = output});
}

Bf16* take(Pass& pass, int rows, int width) {
  return pass.scratch().take<Bf16>(int64_t{rows} * width);
}

}  // namespace

VisionTower::VisionTower(ModelSpec& spec, TowerSettings settings)
    : settings_(std::move(settings)), text_width_(spec.hidden_size) {
  settings_.vision.tower.output_count = static_cast<int>(settings_.mergers.size());
  settings_.vision.first_tensor = spec.tensors.size();
  spec.vision = settings_.vision;
  shape_ = settings_.vision.tower;
  const std::string& prefix = settings_.vision.prefixes.front();

  const int side = shape_.patch_size;
  std::tie(patch_embedding_.weight, patch_embedding_.bias) =
      add_layer(spec, prefix,
                {.names = {settings_.patch_embedding},
                 .rows = shape_.width,
                 .columns = 3 * std::max(settings_.time_slots, 1) * side * side,
                 .has_bias = settings_.has_patch_bias,
                 .pads_columns = true});
  std::vector<int64_t>& stored =
      spec.tensors[patch_embedding_.weight.index].sources.front().stored_shape;
  stored = {shape_.width, 3, side, side};
  if (settings_.time_slots > 0) stored.insert(stored.begin() + 2, settings_.time_slots);
  if (!settings_.patch_norm.empty()) {
    patch_norm_ = add_norm(spec, prefix + settings_.patch_norm, shape_.width);
  }

  if (const int places = settings_.position_side * settings_.position_side; places > 0) {
    position_table_ = spec.add_vector({{prefix + settings_.position_table + ".weight",
                                        places * shape_.width,
                                        {places, shape_.width}}});
  }
  if (settings_.turns_heads) rope_.emplace(spec, patch_rope_table(shape_.width / settings_.heads));
  for (int index = 0; index < shape_.depth; ++index) blocks_.push_back(add_block(spec, index));
  for (const MergerSettings& merger : settings_.mergers)
    mergers_.push_back(add_merger(spec, merger));
}

VisionTower::Affine VisionTower::add_norm(ModelSpec& spec, const std::string& name,
                                          int width) const {
  const TensorId weight = spec.add_vector({{name + ".weight", width}});
  return {weight,
          settings_.norms_have_bias ? spec.add_vector({{name + ".bias", width}}) : TensorId()};
}

VisionTower::Block VisionTower::add_block(ModelSpec& spec, int index) const {
  const std::string prefix =
      fmt::format("{}{}.{}.", settings_.vision.prefixes.front(), settings_.blocks, index);
  const auto add = [&](const Layer& layer) {
    const auto [weight, bias] = add_layer(spec, prefix, layer);
    return Affine{weight, bias};
  };
  const int width = shape_.width;
  const int mlp_width = settings_.mlp_width;
  const bool has_bias = settings_.blocks_have_bias;
  return {
      .attention_norm = add_norm(spec, prefix + settings_.attention_norm, width),
      .qkv = add({settings_.qkv, 3 * width / static_cast<int>(settings_.qkv.size()), width,
                  settings_.has_qkv_bias}),
      .attention_output = add({{settings_.attention_output}, width, width, has_bias}),
      .mlp_norm = add_norm(spec, prefix + settings_.mlp_norm, width),
      .mlp_input = add({.names = settings_.mlp_inputs,
                        .rows = mlp_width,
                        .columns = width,
                        .has_bias = has_bias,
                        .pads_rows = true}),
      .mlp_output = add({.names = {settings_.mlp_output},
                         .rows = width,
                         .columns = mlp_width,
                         .has_bias = has_bias,
                         .pads_columns = true}),
      .is_windowed =
          shape_.window_side > 0 && std::ranges::count(settings_.whole_blocks, index) == 0,
  };
}

VisionTower::Adapter VisionTower::add_adapter(ModelSpec& spec,
                                              const MergerSettings& settings) const {
  const std::string prefix = settings_.vision.prefixes.front() + settings.adapter + ".";
  const auto add = [&](Layer layer) {
    layer.has_bias = false;
    return Affine{add_layer(spec, prefix, layer).first};
  };
  const auto add_vector = [&](const char* name) {
    return spec.add_vector({{prefix + name, text_width_}});
  };
  const int width = settings.adapter_width;
  return {
      .projection = add({{"proj"}, text_width_, text_width_}),
      .norm = {add_vector("post_projection_norm.weight"), add_vector("post_projection_norm.bias")},
      .mlp_input = add({.names = {"gate_proj", "up_proj"},
                        .rows = width,
                        .columns = text_width_,
                        .pads_rows = true}),
      .mlp_output = add(
          {.names = {"down_proj"}, .rows = text_width_, .columns = width, .pads_columns = true}),
  };
}

VisionTower::Merger VisionTower::add_merger(ModelSpec& spec, const MergerSettings& settings) const {
  const std::string& prefix = settings_.vision.prefixes.front();
  const int joined = shape_.token_patches() * shape_.width;
  const auto add = [&](const std::string& name, int rows) {
    if (name.empty()) return Affine{};
    const auto [weight, bias] = add_layer(spec, prefix, {{name}, rows, joined, settings.has_bias});
    return Affine{weight, bias};
  };
  Merger merger{
      add_norm(spec, prefix + settings.norm, settings.norms_joined ? joined : shape_.width),
      add(settings.hidden_layer, joined), add(settings.output_layer, text_width_)};
  if (settings.is_convolution) {
    TensorSpec& kernel = spec.tensors[merger.output_layer.weight.index];
    kernel.kernel_places = shape_.token_patches();
    kernel.sources.front().stored_shape = {text_width_, shape_.width, shape_.merge_size,
                                           shape_.merge_size};
  }
  if (!settings.adapter.empty()) merger.adapter = add_adapter(spec, settings);
  return merger;
}

void VisionTower::run(Pass& pass, const TowerGroup& group, int first_block, int end_block) const {
  if (first_block == 0) embed(pass, group);
  for (int index = first_block; index < end_block; ++index) {
    attend(pass, blocks_[index], group);
    feed_forward(pass, blocks_[index], group.hidden);
    for (int output = 0; output < shape_.output_count; ++output) {
      if (settings_.mergers[output].after_block == index) merge(pass, output, group);
    }
  }
}

Bf16* VisionTower::normed(Pass& pass, const Affine& norm, const Bf16* input, int rows,
                          int width) const {
  Bf16* const output = take(pass, rows, width);
  pass.run(NormOp{input, rows, width, pass.values(norm.weight), pass.values(norm.bias),
                  settings_.norm_epsilon, output});
  return output;
}

void VisionTower::embed(Pass& pass, const TowerGroup& group) const {
  const int columns = pass.matrix(patch_embedding_.weight).columns;
  in_slices(pass, 1, [&](int64_t first, int rows) {
    Bf16* const values = take(pass, rows, columns);
    pass.run(PatchifyOp{.pixels = group.pixels,
                        .patches = group.patches + first,
                        .rows = rows,
                        .patch_size = shape_.patch_size,
                        .time_slots = std::max(settings_.time_slots, 1),
                        .scaling = settings_.scaling,
                        .width = columns,
                        .output = values});
    Bf16* const hidden = group.hidden + first * shape_.width;
    Bf16* const embedded = patch_norm_.weight ? take(pass, rows, shape_.width) : hidden;
    multiply(pass, patch_embedding_, values, rows, embedded);
    if (!patch_norm_.weight) return;
    pass.run(NormOp{embedded, rows, shape_.width, pass.values(patch_norm_.weight),
                    pass.values(patch_norm_.bias), settings_.norm_epsilon, hidden});
  });
  if (!position_table_) return;
  pass.run(AddPositionsOp{pass.values(position_table_), settings_.position_side, group.patches,
                          pass.rows(), shape_.width, group.hidden, settings_.stretching});
}

void VisionTower::attend(Pass& pass, const Block& block, const TowerGroup& group) const {
  const Arena::Scope scope(pass.scratch());
  const int width = shape_.width;
  Bf16* const qkv = pass.take_activations(3 * width);
  in_slices(pass, 1, [&](int64_t first, int rows) {
    multiply(pass, block.qkv,
             normed(pass, block.attention_norm, group.hidden + first * width, rows, width), rows,
             qkv + first * 3 * width);
  });
  Bf16* const attended = pass.take_activations(width);
  pass.run(PatchAttentionOp{.qkv = qkv,
                            .patches = group.patches,
                            .rows = pass.rows(),
                            .heads = settings_.heads,
                            .head_size = width / settings_.heads,
                            .is_windowed = block.is_windowed,
                            .rotary = rope_ ? rope_->in(pass) : Rotary{},
                            .output = attended});
  in_slices(pass, 1, [&](int64_t first, int rows) {
    multiply(pass, block.attention_output, attended + first * width, rows,
             group.hidden + first * width, Epilogue::kAdd);
  });
}

void VisionTower::feed_forward(Pass& pass, const Block& block, Bf16* hidden) const {
  const bool is_gated = settings_.mlp_inputs.size() == 2;
  const int mlp_width = pass.matrix(block.mlp_output.weight).columns;
  in_slices(pass, 1, [&](int64_t first, int rows) {
    Bf16* const slice = hidden + first * shape_.width;
    Bf16* const inner = take(pass, rows, mlp_width);
    multiply(pass, block.mlp_input, normed(pass, block.mlp_norm, slice, rows, shape_.width), rows,
             inner, is_gated ? Epilogue::kSwiGlu : Epilogue::kStore);
    if (!is_gated) pass.run(GeluOp{inner, rows, mlp_width, settings_.gelu});
    multiply(pass, block.mlp_output, inner, rows, slice, Epilogue::kAdd);
  });
}

void VisionTower::adapt(Pass& pass, const Adapter& adapter, Bf16* values, int tokens) const {
  constexpr float kEpsilon = 1e-5F;  // PyTorch's, whatever the config
  Bf16* const projected = take(pass, tokens, text_width_);
  Bf16* const gated = take(pass, tokens, pass.matrix(adapter.mlp_output.weight).columns);
  multiply(pass, adapter.projection, values, tokens, projected);
  pass.run(NormOp{projected, tokens, text_width_, pass.values(adapter.norm.weight),
                  pass.values(adapter.norm.bias), kEpsilon, values});
  pass.run(GeluOp{values, tokens, text_width_, Gelu::kExact});
  multiply(pass, adapter.mlp_input, values, tokens, gated, Epilogue::kSwiGlu);
  multiply(pass, adapter.mlp_output, gated, tokens, values);
}

// A token's patches are neighbouring rows, so joining them moves nothing.
void VisionTower::merge(Pass& pass, int output, const TowerGroup& group) const {
  const Merger& merger = mergers_[output];
  const int token_patches = shape_.token_patches();
  const int joined = token_patches * shape_.width;
  in_slices(pass, token_patches, [&](int64_t first, int rows) {
    const int tokens = rows / token_patches;
    const Bf16* const slice = group.hidden + first * shape_.width;
    Bf16* values = settings_.mergers[output].norms_joined
                       ? normed(pass, merger.norm, slice, tokens, joined)
                       : normed(pass, merger.norm, slice, rows, shape_.width);
    if (merger.hidden_layer.weight) {
      Bf16* const inner = take(pass, tokens, joined);
      multiply(pass, merger.hidden_layer, values, tokens, inner);
      pass.run(GeluOp{inner, tokens, joined, Gelu::kExact});
      values = inner;
    }
    Bf16* const merged = take(pass, tokens, text_width_);
    multiply(pass, merger.output_layer, values, tokens, merged);
    if (merger.adapter) adapt(pass, *merger.adapter, merged, tokens);
    pass.run(MoveRowsOp{.from = merged,
                        .from_stride = text_width_,
                        .to = group.outputs + int64_t{output} * text_width_,
                        .to_stride = shape_.output_count * text_width_,
                        .to_rows = group.output_rows + first / token_patches,
                        .rows = tokens,
                        .width = text_width_});
  });
}

}  // namespace plimsoll
