#include "runner/layer_kinds.h"

#include <set>
#include <tuple>

#include "memory/page_mapper.h"

#include "device/dry/dry_stream.h"

namespace plimsoll {
namespace {

// Runs nothing, and counts the kinds of work that it is given.
class KindCounter final : public DryStream {
 public:
  using DryStream::run;
  size_t kinds() const { return products_.size() + cache_groups_.size(); }

  void run(const LinearOp& op, std::byte* /*workspace*/) override {
    add_product(op.weight, op.epilogue);
  }
  void run(const ExpertsOp& op, std::byte* /*workspace*/) override {
    add_product(op.gate_up, Epilogue::kSwiGlu);
    add_product(op.down, op.epilogue);
  }
  void run(const AttentionOp& op, std::byte* /*workspace*/) override {
    cache_groups_.insert(op.cache_group);
  }
  void run(const DeltaOp& op, std::byte* /*workspace*/) override {
    cache_groups_.insert(op.cache_group);
  }

 private:
  void add_product(const Matrix& weight, Epilogue epilogue) {
    products_.emplace(weight.rows, weight.columns, weight.format, weight.is_reordered,
                      weight.is_on_host, epilogue);
  }

  std::set<std::tuple<int, int, WeightFormat, bool, bool, Epilogue>> products_;
  std::set<int> cache_groups_;
};

}  // namespace

std::vector<int> layers_of_each_kind(const Model& model, const Sizing& sizing,
                                     std::span<const Matrix> weights,
                                     std::span<const LayerPages> layer_pages) {
  constexpr int64_t kBoundlessBytes = int64_t{1} << 50;
  KindCounter counter;
  Arena scratch(reinterpret_cast<std::byte*>(kMappingBytes), kBoundlessBytes);  // never touched
  Pass pass(counter, sizing, scratch, weights, layer_pages, 1, model.spec().shard);
  Bf16* const hidden = pass.take_activations(model.spec().hidden_size);
  std::vector<int> layers;
  const LayerRange own = model.spec().own_layers();
  for (int layer = own.first; layer < own.end; ++layer) {
    const size_t known_kinds = counter.kinds();
    model.run_layers(pass, hidden, layer, layer + 1);
    if (counter.kinds() > known_kinds) layers.push_back(layer);
  }
  return layers;
}

}  // namespace plimsoll
