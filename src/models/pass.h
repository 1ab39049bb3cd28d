#pragma once

#include <span>

#include "device/device.h"
#include "memory/arena.h"
#include "models/model_spec.h"

namespace plimsoll {

struct LayerPages {
  int cache_group = 0;
  std::byte* base = nullptr;
  CacheFormat format = CacheFormat::kBf16;  // the plan chooses it, not the model
};

// One forward pass, as a model sees it: its weights, its caches, scratch, and the operations.
class Pass {
 public:
  Pass(Stream& stream, const Sizing& sizing, Arena& scratch, std::span<const Matrix> weights,
       std::span<const LayerPages> layer_pages, int rows)
      : stream_(stream),
        sizing_(sizing),
        scratch_(scratch),
        weights_(weights),
        layer_pages_(layer_pages),
        rows_(rows) {}

  int rows() const { return rows_; }
  const DeviceTraits& traits() const { return sizing_.traits(); }
  Arena& scratch() { return scratch_; }
  Bf16* take_activations(int width) { return scratch_.take<Bf16>(int64_t{rows_} * width); }

  const Matrix& matrix(TensorId tensor) const { return weights_[tensor.index]; }
  // Null for a tensor that the model did not declare.
  template <typename T = Bf16>
  const T* values(TensorId tensor) const {
    return tensor ? reinterpret_cast<const T*>(matrix(tensor).data) : nullptr;
  }
  const LayerPages& pages(int layer) const { return layer_pages_[layer]; }

  template <typename Op>
  void run(const Op& op) {
    if constexpr (requires { sizing_.workspace_bytes(op); }) {
      const Arena::Scope scope(scratch_);
      stream_.run(op, scratch_.take(sizing_.workspace_bytes(op)));
    } else {
      stream_.run(op);
    }
  }

 private:
  Stream& stream_;
  const Sizing& sizing_;
  Arena& scratch_;
  std::span<const Matrix> weights_;
  std::span<const LayerPages> layer_pages_;
  int rows_;
};

}  // namespace plimsoll
