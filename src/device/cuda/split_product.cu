#include <algorithm>

#include "device/cuda/split_product.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;

__global__ void join_splits_kernel(const __grid_constant__ Product product) {
  wait_for_earlier_kernels();
  const int token = blockIdx.x;
  const int output = (blockIdx.y * kThreads + threadIdx.x) * kQuad;
  const Quad quad(product, token, output);
  if (!quad.exists()) return;
  const auto joined = [&](bool is_up) {
    float4 sums{};
#pragma unroll 4
    for (int split = 0; split < product.splits; ++split) {
      sums =
          sums + *reinterpret_cast<const float4*>(product.partial_at(split, token, output, is_up));
    }
    return sums;
  };
  const float4 added = quad.read();
  const float4 values = joined(false) + added;
  quad.write(product.is_gated() ? swiglu(values, joined(true) + quad.read_up()) : values);
}

}  // namespace

Product split_product(const LinearOp& op, int output_stride, int blocks, int places,
                      std::span<std::byte> workspace) {
  constexpr int kFewestSplitColumns = 256;
  Product product{op, output_stride, 1, reinterpret_cast<float*>(workspace.data())};
  const size_t split_bytes = sizeof(float) * op.rows * product.partial_stride();
  product.splits = std::max(std::min({places / blocks, op.weight.columns / kFewestSplitColumns,
                                      static_cast<int>(workspace.size() / split_bytes)}),
                            1);
  return product;
}

void launch_join_splits(const Queue& queue, const Product& product) {
  if (product.splits == 1) return;
  launch(queue, join_splits_kernel,
         dim3(product.op.rows, ceil_div(product.outputs(), kThreads * kQuad)), kThreads, 0,
         product);
}

}  // namespace plimsoll::gpu
