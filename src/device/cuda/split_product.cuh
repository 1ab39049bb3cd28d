#pragma once

// A product whose columns may be split among several blocks, and how their sums are joined: always
// in the order of the splits, so that every run gives the same bits.

#include "base/arithmetic.h"
#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {

inline constexpr int kQuad = 4;

struct Product {
  constexpr bool is_gated() const { return op.epilogue == Epilogue::kSwiGlu; }
  constexpr int outputs() const { return output_width(op); }

  // A token's partial sums are those of its outputs, then with SwiGLU those of their up rows.
  constexpr int partial_stride() const { return round_up(outputs(), kQuad) * (is_gated() ? 2 : 1); }
  constexpr float* partial_at(int split, int token, int output, bool is_up = false) const {
    return partial_sums + (int64_t{split} * op.rows + token) * partial_stride() + output +
           (is_up ? partial_stride() / 2 : 0);
  }

  LinearOp op;
  int output_stride = 0;
  int splits = 1;
  float* partial_sums = nullptr;
};

// Splits the columns only as far as it takes to give the GPU's `places` a block each.
Product split_product(const LinearOp& op, int output_stride, int blocks, int places,
                      std::span<std::byte> workspace);
// Applies the bias and the epilogue to the partial sums, if there are several splits.
void launch_join_splits(const Queue& queue, const Product& product);

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline float4 swiglu(float4 gate, float4 up) {
  return {silu(gate.x) * up.x, silu(gate.y) * up.y, silu(gate.z) * up.z, silu(gate.w) * up.w};
}

// Four neighbouring outputs of one token. Reading and writing are apart so that reads can overlap.
// With kIsAligned, both the outputs and their stride are multiples of four.
template <bool kIsAligned = false>
class Quad {
 public:
  __device__ Quad(const Product& product, int token, int output)
      : product_(product),
        index_(int64_t{token} * product.output_stride + output),
        output_(output),
        count_(token < product.op.rows ? min(product.outputs() - output, kQuad) : 0),
        is_whole_(kIsAligned ? count_ > 0 : count_ == kQuad && product.output_stride % kQuad == 0) {
  }

  __device__ bool exists() const { return count_ > 0; }

  // What is added to the products, and to those of the up rows.
  __device__ float4 read() const {
    const LinearOp& op = product_.op;
    float4 values = op.bias != nullptr ? load(op.bias + output_) : float4{};
    if (op.epilogue == Epilogue::kAdd)
      values = values + load(static_cast<const Bf16*>(op.output) + index_);
    return values;
  }
  __device__ float4 read_up() const {
    const Bf16* const bias = product_.op.bias;
    return bias != nullptr ? load(bias + product_.outputs() + output_) : float4{};
  }

  __device__ void write(float4 results) const {
    const LinearOp& op = product_.op;
    const float values[] = {results.x, results.y, results.z, results.w};
    const bool stores_floats = op.epilogue == Epilogue::kStoreFloat;
    float* const floats = static_cast<float*>(op.output) + index_;
    Bf16* const halves = static_cast<Bf16*>(op.output) + index_;
    if (is_whole_ && stores_floats) {
      *reinterpret_cast<float4*>(floats) = results;
    } else if (is_whole_) {
      *reinterpret_cast<uint2*>(halves) = {narrow_pair(values[0], values[1]),
                                           narrow_pair(values[2], values[3])};
    } else if (!kIsAligned) {
#pragma unroll
      for (int at = 0; at < kQuad; ++at) {
        if (at < count_ && stores_floats) floats[at] = values[at];
        if (at < count_ && !stores_floats) halves[at] = narrow(values[at]);
      }
    }
  }

 private:
  __device__ float4 load(const Bf16* from) const {
    Bf16Vector<kQuad> vector{};
    if (is_whole_) vector = load_vector<kQuad>(from);
    const auto value = [&](int at) {
      return widen(!kIsAligned && !is_whole_ && at < count_ ? from[at] : vector.values[at]);
    };
    return {value(0), value(1), value(2), value(3)};
  }

  const Product& product_;
  int64_t index_;
  int output_;
  int count_;
  bool is_whole_;
};

}  // namespace plimsoll::gpu
