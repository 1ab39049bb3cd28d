#include "models/published.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace plimsoll {
namespace {

// Narrow codes fit in wide ones, and a large group is several small ones.
std::optional<WeightFormat> common_format(std::span<const std::optional<Coding>> codings) {
  using enum WeightFormat;
  size_t fp8_count = 0;
  size_t reordered_count = 0;
  int fewest_bits = 8;
  int most_bits = 0;
  bool stores_offsets = false;
  bool has_small_groups = false;
  for (const std::optional<Coding>& coding : codings) {
    if (!coding) return std::nullopt;
    fp8_count += coding->packing == Packing::kFp8 ? 1 : 0;
    reordered_count += coding->is_reordered ? 1 : 0;
    fewest_bits = std::min(fewest_bits, coding->bits);
    most_bits = std::max(most_bits, coding->bits);
    stores_offsets |= coding->has_offsets;
    has_small_groups |= coding->group_columns % group_columns(kInt4Group128) != 0;
  }
  if (reordered_count % codings.size() != 0 || fp8_count % codings.size() != 0) return std::nullopt;
  if (fp8_count > 0) return kFp8Group128;
  if (fewest_bits == 6 && most_bits == 6) return kInt6Group16;
  if (most_bits > 5) return has_small_groups ? kInt8Group32 : kInt8Group128;
  if (most_bits == 5) return kInt5Offset;
  if (stores_offsets) return kInt4Offset;
  return has_small_groups ? kInt4Group32 : kInt4Group128;
}

bool is_rounded_by_joining(WeightFormat format, std::span<const std::optional<Coding>> codings) {
  return !has_half_scales(format) && std::ranges::any_of(codings, [&](const auto& coding) {
    return coding && (!is_coded(format) || coding->has_offsets || coding->bits == 6);
  });
}

// Quantisers leave routers alone, mostly without saying so. Files that differ correct the guess.
bool is_router(const TensorSpec& tensor) {
  return !tensor.sources.empty() && tensor.sources.front().name.ends_with(".mlp.gate.weight");
}

}  // namespace

std::optional<Module> module_of(const TensorSpec& tensor, const TensorSource& source) {
  constexpr std::string_view kLeaf = ".weight";
  std::string_view name = source.name;
  if (tensor.use == TensorUse::kVector || !name.ends_with(kLeaf)) return std::nullopt;
  name.remove_suffix(kLeaf.size());
  if (tensor.use == TensorUse::kLayer || tensor.use == TensorUse::kExpert ||
      tensor.use == TensorUse::kTower) {
    return Module{name, ModuleKind::kLayer};
  }
  // A tied head is the embedding table.
  return Module{name, name.ends_with("lm_head") ? ModuleKind::kHead : ModuleKind::kEmbedding};
}

void adopt_codings(TensorSpec& tensor, std::span<const std::optional<Coding>> codings) {
  std::optional<WeightFormat> format = common_format(codings);
  // Each expert would have an order of its own.
  if (format && tensor.use == TensorUse::kExpert && codings.front().value().is_reordered)
    format.reset();
  if (format || tensor.is_repacked) tensor.format = format.value_or(WeightFormat::kPackedBf16);
  tensor.is_repacked = format.has_value();
  tensor.is_reordered = format && codings.front().value().is_reordered;
  tensor.has_row_scales = format && std::ranges::all_of(codings, [&](const auto& coding) {
                            const int group_size = coding.value().group_columns;
                            return group_size == Coding::kWhole || group_size >= tensor.columns;
                          });
}

void adopt_quantisation(ModelSpec& model, Quantisation quantisation) {
  int rounded_count = 0;
  for (TensorSpec& tensor : model.tensors) {
    if (tensor.use == TensorUse::kVector || tensor.use == TensorUse::kTower || is_router(tensor))
      continue;
    std::vector<std::optional<Coding>> codings;
    for (const TensorSource& source : tensor.sources) {
      const std::optional<Module> module = module_of(tensor, source);
      codings.push_back(module ? quantisation.coding_of(*module) : std::nullopt);
    }
    adopt_codings(tensor, codings);
    rounded_count += is_rounded_by_joining(tensor.format, codings) ? 1 : 0;
  }
  if (quantisation.method == "gguf" && rounded_count > 0) {
    model.notice += fmt::format(
        "{}Where tensors of different types form one matrix, they are rounded slightly into a "
        "wider format ({} in all).",
        model.notice.empty() ? "" : " ", rounded_count);
  }
  model.quantisation = std::move(quantisation);
}

}  // namespace plimsoll
