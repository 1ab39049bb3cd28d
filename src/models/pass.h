#pragma once

#include <span>
#include <type_traits>

#include "device/device.h"
#include "memory/arena.h"
#include "models/model_spec.h"

namespace plimsoll {

struct LayerPages {
  int cache_group = 0;
  std::byte* base = nullptr;
  LayerCache cache;  // with the plan's format, and the rank's own heads
};

// One forward pass, as a model sees it: its weights, its caches, scratch, and the operations.
class Pass {
 public:
  Pass(Stream& stream, const Sizing& sizing, Arena& scratch, std::span<const Matrix> weights,
       std::span<const LayerPages> layer_pages, int rows, const Shard& shard = {})
      : stream_(stream),
        sizing_(sizing),
        scratch_(scratch),
        weights_(weights),
        layer_pages_(layer_pages),
        rows_(rows),
        shard_(shard) {}

  int rows() const { return rows_; }
  const Shard& shard() const { return shard_; }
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
      std::byte* const workspace = scratch_.take(sizing_.workspace_bytes(op));
      if (!leaves_out<Op>()) stream_.run(op, workspace);
    } else if (!leaves_out<Op>()) {
      stream_.run(op);
    }
  }

  // For a rehearsal, in which ranks need not keep in step.
  void leave_out_collectives() { is_alone_ = true; }

 private:
  template <typename Op>
  bool leaves_out() const {
    return is_alone_ && (std::is_same_v<Op, SumOp> || std::is_same_v<Op, JoinColumnsOp> ||
                         std::is_same_v<Op, SendOp> || std::is_same_v<Op, ReceiveOp>);
  }

  Stream& stream_;
  const Sizing& sizing_;
  Arena& scratch_;
  std::span<const Matrix> weights_;
  std::span<const LayerPages> layer_pages_;
  int rows_;
  Shard shard_;
  bool is_alone_ = false;
};

}  // namespace plimsoll
