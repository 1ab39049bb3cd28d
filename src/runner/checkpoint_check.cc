#include "runner/checkpoint_check.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/tensors.h"
#include "checkpoint/quantised_tensor.h"
#include "models/published.h"

namespace plimsoll {
namespace {

using Names = std::vector<std::string_view>;
using NameSet = std::set<std::string_view>;

// What quantised checkpoints keep for activations and the cache, or that shapes tell anyway.
constexpr auto kSpareEndings = std::to_array<std::string_view>(
    {".input_scale", ".input_zero_point", ".activation_scale", ".output_scale", ".q_scale",
     ".k_scale", ".v_scale", ".kv_scale", ".prob_scale", ".k_zero_point", ".v_zero_point",
     ".weight_zero_point", ".weight_shape"});

int64_t element_count(const StoredTensor& tensor) {
  int64_t elements = 1;
  for (const int64_t size : tensor.shape) elements *= size;
  return elements;
}

constexpr std::string_view kOuterPrefix = "model.";
constexpr std::string_view kTextPrefix = "language_model.";

// Whatever the config, transformers may save the text part of a vision model with kTextPrefix or
// without. Some versions repeat it.
std::string stored_prefix(const Safetensors& checkpoint) {
  for (std::string prefix(kOuterPrefix);; prefix += kTextPrefix) {
    const std::string longer = prefix + std::string(kTextPrefix);
    const auto next = checkpoint.tensors().lower_bound(longer);
    if (next == checkpoint.tensors().end() || !next->first.starts_with(longer)) return prefix;
  }
}

// Nothing if the checkpoint has none of the tower's tensors. The names are as the model declared
// them.
std::optional<std::string> stored_tower_prefix(const ModelSpec& model,
                                               const Safetensors& checkpoint) {
  if (!model.vision) return std::nullopt;
  const std::vector<std::string>& prefixes = model.vision->prefixes;
  for (const TensorSpec& tensor : std::span(model.tensors).subspan(model.vision->first_tensor)) {
    if (tensor.sources.empty()) continue;
    const std::string rest = tensor.sources.front().name.substr(prefixes.front().size());
    for (const std::string& prefix : prefixes) {
      if (checkpoint.find(prefix + rest) != nullptr) return prefix;
    }
  }
  return std::nullopt;
}

std::shared_ptr<const Model> with_stored_names(std::shared_ptr<const Model> model,
                                               const Safetensors& checkpoint) {
  const std::string prefix = stored_prefix(checkpoint);
  const std::string nested = fmt::format("{}{}", kOuterPrefix, kTextPrefix);
  const auto rename = [&](std::string& name) {
    if (!name.starts_with(kOuterPrefix)) return;
    name.replace(0, name.starts_with(nested) ? nested.size() : kOuterPrefix.size(), prefix);
  };
  ModelSpec spec = model->spec();
  const std::optional<std::string> tower_prefix = stored_tower_prefix(spec, checkpoint);
  for (size_t index = 0; index < spec.tensors.size(); ++index) {
    for (TensorSource& source : spec.tensors[index].sources) {
      if (!spec.is_in_tower(index)) {
        rename(source.name);
      } else if (spec.vision && tower_prefix) {
        source.name.replace(0, spec.vision->prefixes.front().size(), *tower_prefix);
      }
    }
  }
  if (spec.tie) rename(spec.tie->used_name);
  return with_spec(std::move(model), std::move(spec));
}

// Whether both tensors are stored and are not the same, judged from slices all through them.
bool contradicts(const Safetensors& checkpoint, const TensorTie& tie) {
  const auto is_quantised = [&](const std::string& name) {
    return QuantisedTensor::is_stored(checkpoint, name.substr(0, name.rfind('.')));
  };
  if (is_quantised(tie.tied_name)) return true;
  const StoredTensor* const used = checkpoint.find(tie.used_name);
  const StoredTensor* const tied = checkpoint.find(tie.tied_name);
  if (tied != nullptr && is_quantised(tie.used_name)) return true;
  if (used == nullptr || tied == nullptr) return false;
  if (used->shape != tied->shape) return true;
  constexpr int64_t kSlices = 512;
  constexpr int64_t kSliceElements = 8192;
  const int64_t elements = element_count(*used);
  std::vector<Bf16> first(std::min(elements, kSliceElements));
  std::vector<Bf16> second(first.size());
  for (int64_t slice = 0; slice <= kSlices; ++slice) {
    const int64_t start = (elements - std::ssize(first)) * slice / kSlices;
    checkpoint.read_bf16(*used, start, first);
    checkpoint.read_bf16(*tied, start, second);
    if (!std::ranges::equal(first, second, {}, &Bf16::bits, &Bf16::bits)) return true;
  }
  return false;
}

void refuse_fused_experts(std::string_view name, const Safetensors& checkpoint) {
  constexpr std::string_view kExperts = ".experts.";
  const std::string fused =
      fmt::format("{}{}gate_up_proj", name.substr(0, name.find(kExperts)), kExperts);
  const auto next = checkpoint.tensors().lower_bound(fused);
  if (next == checkpoint.tensors().end() || !next->first.starts_with(fused)) return;
  fail_input(
      "the checkpoint holds a layer's experts in one tensor, {}, but only a tensor for each expert "
      "can be read\n  load it with transformers 5 and call save_pretrained(), which writes those",
      next->first);
}

std::vector<int64_t> shape_of(const TensorSpec& tensor, const TensorSource& source) {
  if (!source.stored_shape.empty()) return source.stored_shape;
  std::vector<int64_t> shape = {source.rows};
  if (tensor.use != TensorUse::kVector) shape.push_back(tensor.columns);
  return shape;
}

// Its config was made from the same header, so the formats are right already. Returns whether any
// source is quantised.
bool check_in_gguf(const TensorSpec& tensor, const Safetensors& checkpoint, NameSet& used) {
  const gguf::Tensors& file = *checkpoint.gguf();
  bool has_codes = false;
  for (const TensorSource& source : tensor.sources) {
    const std::string subject = "the tensor " + file.stored_name(source.name);
    const StoredTensor* const stored = checkpoint.find(source.name);
    if (stored == nullptr) file.header().reject(subject, "is missing");
    std::vector<int64_t> shape = shape_of(tensor, source);
    if (shape.size() > stored->shape.size()) std::erase(shape, 1);  // conversion drops such axes
    if (stored->shape != shape) {
      file.header().reject(subject, fmt::format("has the shape {}, but the metadata calls for {}",
                                                shape_text(stored->shape), shape_text(shape)));
    }
    used.insert(source.name);
    has_codes |= !stored->is_unquantised();
  }
  return has_codes && !tensor.is_never_quantised;
}

void check_unquantised(const TensorSpec& tensor, const TensorSource& source,
                       const Safetensors& checkpoint) {
  const StoredTensor* const stored = checkpoint.find(source.name);
  if (stored == nullptr) {
    if (tensor.use == TensorUse::kExpert) refuse_fused_experts(source.name, checkpoint);
    refuse_missing_tensor(source.name);
  }
  const std::vector<int64_t> shape = shape_of(tensor, source);
  const std::string file = checkpoint.path_of(*stored).string();
  if (stored->shape != shape) {
    fail_input("{}: the tensor {} has the shape {}, but config.json calls for {}", file,
               source.name, shape_text(stored->shape), shape_text(shape));
  }
  if (!stored->is_unquantised()) {
    fail_input("{}: the tensor {} is {}, but only BF16, F16 and F32 weights can be read", file,
               source.name, stored->dtype);
  }
}

// Gives the tensor the format that its stored sources call for. Returns whether any is quantised.
bool match_tensor(const ModelSpec& model, TensorSpec& tensor, const Safetensors& checkpoint,
                  NameSet& used) {
  if (checkpoint.gguf() != nullptr) return check_in_gguf(tensor, checkpoint, used);
  std::vector<std::optional<Coding>> codings;
  std::optional<QuantisedTensor> first;
  for (const TensorSource& source : tensor.sources) {
    const std::optional<QuantisedTensor> found = find_quantised(model, tensor, source, checkpoint);
    if (!found) {
      check_unquantised(tensor, source, checkpoint);
      used.insert(source.name);
      codings.emplace_back();
      continue;
    }
    for (const auto* part : {found->codes, found->scales, found->zeros, found->group_indices}) {
      if (part != nullptr) used.insert(part->name);
    }
    // A matrix has one order of columns.
    const bool is_in_order = !first || first->has_order_of(*found);
    codings.push_back(is_in_order ? std::optional(found->coding) : std::nullopt);
    if (!first) first = found;
  }
  if (tensor.use != TensorUse::kVector && tensor.use != TensorUse::kTower)
    adopt_codings(tensor, codings);
  return first.has_value();
}

// AutoGPTQ gave a bias of zeros to layers that have none.
bool is_empty_bias(const Safetensors& checkpoint, const StoredTensor& stored) {
  if (!stored.name.ends_with(".bias") || !stored.is_unquantised()) return false;
  std::array<float, 2048> buffer;
  const int64_t elements = element_count(stored);
  for (int64_t at = 0; at < elements; at += std::ssize(buffer)) {
    const auto values = std::span(buffer).first(std::min(std::ssize(buffer), elements - at));
    checkpoint.read_floats(stored, at, values);
    if (std::ranges::any_of(values, [](float value) { return value != 0; })) return false;
  }
  return true;
}

bool is_spare(const ModelSpec& model, const Safetensors& checkpoint, const StoredTensor& stored) {
  const auto ends_name = [&](std::string_view ending) { return stored.name.ends_with(ending); };
  const auto starts_name = [&](std::string_view prefix) { return stored.name.starts_with(prefix); };
  return std::ranges::any_of(model.spare_tensors, ends_name) ||
         std::ranges::any_of(model.spare_prefixes, starts_name) ||
         (model.quantisation &&
          (std::ranges::any_of(kSpareEndings, ends_name) || is_empty_bias(checkpoint, stored)));
}

void report_unused(const ModelSpec& model, const Safetensors& checkpoint, const NameSet& used) {
  Names unused;
  for (const auto& [name, stored] : checkpoint.tensors()) {
    if (!used.contains(name) && !is_spare(model, checkpoint, stored)) unused.push_back(stored.name);
  }
  if (!unused.empty()) {
    log_warning("{} has no use for {} of the checkpoint's tensors, such as {}",
                checkpoint.gguf() != nullptr ? "the architecture" : "config.json", unused.size(),
                unused.front());
  }
  if (model.quantisation && model.quantisation->quantises_activations) {
    log_info(
        "The checkpoint's scales for activations are not used: activations stay in bf16, unless "
        "--activation-dtype is fp8.");
  }
  if (model.quantisation && model.quantisation->quantises_cache) {
    log_info("The checkpoint's scales for a quantised KV cache are not used.");
  }
}

}  // namespace

std::shared_ptr<const Model> match_checkpoint(std::shared_ptr<const Model> model,
                                              const Config& config, const Safetensors& checkpoint) {
  if (model->spec().vision && !stored_tower_prefix(model->spec(), checkpoint)) {
    log_warning(
        "config.json describes a vision tower, but the files have none, so only text is served");
    const Config text_only = config.with_flag(kTextOnlyFlag, true);
    return match_checkpoint(make_model(text_only), text_only, checkpoint);
  }
  model = with_stored_names(std::move(model), checkpoint);
  if (const std::optional<TensorTie> tie = model->spec().tie;
      tie && contradicts(checkpoint, *tie)) {
    log_warning(
        "config.json sets {}, but the stored {} differs from {}, so it is used, as in "
        "transformers",
        tie->config_field, tie->tied_name, tie->used_name);
    model = with_stored_names(make_model(config.with_flag(tie->config_field, false)), checkpoint);
  }
  const ModelSpec& declared = model->spec();
  ModelSpec stored = declared;
  NameSet used;
  Names changed;
  Names decoded;
  for (size_t index = 0; index < stored.tensors.size(); ++index) {
    TensorSpec& tensor = stored.tensors[index];
    if (tensor.sources.empty()) continue;
    const bool has_codes = match_tensor(declared, tensor, checkpoint, used);
    if (has_codes && !tensor.is_repacked && tensor.use != TensorUse::kTower) {
      decoded.push_back(tensor.sources.front().name);
    }
    const TensorSpec& before = declared.tensors[index];
    if (tensor.format != before.format || tensor.is_reordered != before.is_reordered ||
        tensor.has_row_scales != before.has_row_scales) {
      changed.push_back(tensor.sources.front().name);
    }
  }
  report_unused(declared, checkpoint, used);
  if (!decoded.empty()) {
    log_warning(
        "{} of the matrices, such as the one with {}, join tensors that are not quantised alike, "
        "so they are decoded to bf16, which takes more memory",
        decoded.size(), decoded.front());
  }
  if (changed.empty()) return model;
  log_info(
      "{} of the matrices, such as the one with {}, are not stored as config.json says, so "
      "the plan follows the files.",
      changed.size(), changed.front());
  return with_spec(std::move(model), std::move(stored));
}

std::optional<QuantisedTensor> find_quantised(const ModelSpec& model, const TensorSpec& tensor,
                                              const TensorSource& source,
                                              const Safetensors& checkpoint) {
  const std::optional<Module> module = module_of(tensor, source);
  if (!module || checkpoint.gguf() != nullptr) return std::nullopt;
  return QuantisedTensor::find(
      checkpoint, model.quantisation, *module, source.cut ? source.cut->stored_count : source.rows,
      tensor.column_cut ? tensor.column_cut->stored_count : tensor.columns);
}

}  // namespace plimsoll
