// Kernels that work on each row by itself, and are bound by memory.

#include "base/arithmetic.h"
#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;

// Zeros, if `from` is null.
__device__ void copy_row(Bf16* to, const Bf16* from, int width) {
  for (int column = threadIdx.x * kVectorValues; column < width;
       column += kThreads * kVectorValues) {
    store_vector(to + column, from != nullptr ? load_vector(from + column) : Bf16x8{});
  }
}

__global__ void embed_kernel(const TokenId* tokens, const TokenId* slots, EmbedOp op) {
  wait_for_earlier_kernels();
  const int64_t width = op.table.columns;
  const TokenId token = token_of(tokens[blockIdx.x], slots) - op.first_token;
  const bool exists = token >= 0 && token < op.table.rows;
  copy_row(op.output + blockIdx.x * width,
           exists ? reinterpret_cast<const Bf16*>(op.table.data) + token * width : nullptr,
           op.table.columns);
}

__global__ void gather_kernel(const Pick* picks, GatherOp op) {
  wait_for_earlier_kernels();
  const int64_t width = op.width;
  const int row = max(picks[op.first_pick + blockIdx.x].row, 0);
  copy_row(op.output + blockIdx.x * width, op.input + row * width, op.width);
}

// For every thread of a block.
__device__ float norm_scale(const Bf16* row, int width, float epsilon) {
  float squares = 0;
  for (int column = threadIdx.x * kVectorValues; column < width;
       column += kThreads * kVectorValues) {
    const Bf16x8 vector = load_vector(row + column);
#pragma unroll
    for (const Bf16 value : vector.values) squares += widen(value) * widen(value);
  }
  return rsqrtf(block_sum(squares) / static_cast<float>(width) + epsilon);
}

__global__ void rms_norm_kernel(const Bf16* input, int width, RmsNorm norm, Bf16* output) {
  wait_for_earlier_kernels();
  input += int64_t{blockIdx.x} * width;
  output += int64_t{blockIdx.x} * width;
  const float scale = norm_scale(input, width, norm.epsilon);
  for (int column = threadIdx.x * kVectorValues; column < width;
       column += kThreads * kVectorValues) {
    Bf16x8 vector = load_vector(input + column);
    const Bf16x8 weights = load_vector(norm.weight + column);
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      vector.values[at] =
          narrow(widen(vector.values[at]) * scale * (norm.offset + widen(weights.values[at])));
    }
    store_vector(output + column, vector);
  }
}

__global__ void reorder_kernel(const Bf16* input, int width, RmsNorm norm, const int32_t* order,
                               Bf16* output) {
  wait_for_earlier_kernels();
  input += int64_t{blockIdx.x} * width;
  output += int64_t{blockIdx.x} * width;
  const float scale = norm.weight != nullptr ? norm_scale(input, width, norm.epsilon) : 1;
#pragma unroll 4
  for (int column = threadIdx.x; column < width; column += kThreads) {
    const int source = order[column];
    const float weight = norm.weight != nullptr ? norm.offset + widen(norm.weight[source]) : 1;
    output[column] = narrow(widen(input[source]) * scale * weight);
  }
}

__global__ void attention_gate_kernel(const AttentionOp op) {
  wait_for_earlier_kernels();
  const int head_size = op.shape.head_size;
  const int width = op.shape.heads * head_size;
  const Bf16* const gates = op.qkv + int64_t{blockIdx.x} * op.shape.qkv_width() + head_size;
  Bf16* const output = op.output + int64_t{blockIdx.x} * width;
  for (int column = threadIdx.x * kVectorValues; column < width;
       column += kThreads * kVectorValues) {
    Bf16x8 vector = load_vector(output + column);
    const Bf16x8 gate = load_vector(gates + column + column / head_size * head_size);
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      vector.values[at] = narrow(widen(vector.values[at]) * sigmoid(widen(gate.values[at])));
    }
    store_vector(output + column, vector);
  }
}

template <int kCount>
__global__ void swiglu_kernel(const Bf16* gate_up, int width, Bf16* output) {
  wait_for_earlier_kernels();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kCount;
  if (column >= width) return;
  const int64_t row_start = int64_t{blockIdx.x} * width;
  Bf16Vector<kCount> gates = load_vector<kCount>(gate_up + 2 * row_start + column);
  const Bf16Vector<kCount> ups = load_vector<kCount>(gate_up + 2 * row_start + width + column);
#pragma unroll
  for (int at = 0; at < kCount; ++at) {
    gates.values[at] = narrow(silu(widen(gates.values[at])) * widen(ups.values[at]));
  }
  store_vector(output + row_start + column, gates);
}

__global__ void add_bias_kernel(float* values, int width, const Bf16* bias) {
  wait_for_earlier_kernels();
  for (int column = threadIdx.x; column < width; column += kThreads) {
    values[int64_t{blockIdx.x} * width + column] += widen(bias[column]);
  }
}

__global__ void read_kernel(const uint4* words, int64_t count, uint32_t* sink) {
  constexpr uint32_t kUnlikelyBits = 0x9e3779b9U;
  wait_for_earlier_kernels();
  uint32_t bits = 0;
#pragma unroll 8
  for (int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x; at < count;
       at += int64_t{gridDim.x} * kThreads) {
    const uint4 word = words[at];
    bits ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  if (bits == kUnlikelyBits) *sink = bits;
}

}  // namespace

void launch_embed(const Queue& queue, const DeviceBatch& batch, const EmbedOp& op) {
  launch(queue, embed_kernel, op.rows, kThreads, 0, batch.tokens, batch.slots, op);
}

void launch_gather(const Queue& queue, const DeviceBatch& batch, const GatherOp& op) {
  launch(queue, gather_kernel, op.pick_count, kThreads, 0, batch.picks, op);
}

void launch_prepare_input(const Queue& queue, const LinearOp& op, Bf16* output) {
  const Matrix& weight = op.weight;
  if (!weight.is_reordered) {
    launch(queue, rms_norm_kernel, op.rows, kThreads, 0, op.input, weight.columns, op.norm, output);
    return;
  }
  const auto* const order =
      reinterpret_cast<const int32_t*>(weight.data + CodedLayout(weight).column_order);
  launch(queue, reorder_kernel, op.rows, kThreads, 0, op.input, weight.columns, op.norm, order,
         output);
}

void launch_attention_gate(const Queue& queue, const AttentionOp& op) {
  launch(queue, attention_gate_kernel, op.rows, kThreads, 0, op);
}

void launch_swiglu(const Queue& queue, const Bf16* gate_up, int rows, int width, Bf16* output) {
  const bool is_aligned = width % kVectorValues == 0;
  const dim3 grid(rows, ceil_div(width, kThreads * (is_aligned ? kVectorValues : 1)));
  launch(queue, is_aligned ? swiglu_kernel<kVectorValues> : swiglu_kernel<1>, grid, kThreads, 0,
         gate_up, width, output);
}

void launch_add_bias(const Queue& queue, float* values, int rows, int width, const Bf16* bias) {
  launch(queue, add_bias_kernel, rows, kThreads, 0, values, width, bias);
}

void launch_read(const Queue& queue, std::span<const std::byte> memory, int multiprocessors,
                 std::byte* sink) {
  constexpr int kBlocksPerMultiprocessor = 32;
  launch(queue, read_kernel, multiprocessors * kBlocksPerMultiprocessor, kThreads, 0,
         reinterpret_cast<const uint4*>(memory.data()),
         static_cast<int64_t>(memory.size() / sizeof(uint4)), reinterpret_cast<uint32_t*>(sink));
}

}  // namespace plimsoll::gpu
