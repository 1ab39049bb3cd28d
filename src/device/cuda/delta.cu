// Gated DeltaNet: the convolution, the recurrence of segments of one row, and the output's norm.

#include "base/arithmetic.h"
#include "device/cuda/delta_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kHeadLanes = kDeltaHeadSize / kVectorValues;
constexpr int kHistory = DeltaShape::kTaps - 1;

__device__ float2 rates_of(const DeltaOp& op, int row, int head) {
  constexpr float kLinearFrom = 20;
  const float* const gates = op.gates + int64_t{row} * 2 * op.shape.value_heads;
  const float step = gates[op.shape.value_heads + head] + op.decay_biases[head];
  const float softplus = step > kLinearFrom ? step : log1pf(expf(step));
  return {-expf(op.decay_logs[head]) * softplus, sigmoid(gates[head])};
}

// One thread's eight channels, over the rows that its taps see.
class Window {
 public:
  __device__ Window(const DeltaOp& op, int channel) : op_(op), channel_(channel) {
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      taps_[at] = load_vector<DeltaShape::kTaps>(op.taps + (channel + at) * DeltaShape::kTaps);
    }
  }

  __device__ void push(const Bf16x8& input) {
#pragma unroll
    for (int tap = 0; tap < kHistory; ++tap) inputs_[tap] = inputs_[tap + 1];
    inputs_[kHistory] = input;
  }
  __device__ void push_row(int row) {
    const int width = op_.shape.convolved_width() + op_.shape.value_width();
    push(load_vector(op_.qkvz + int64_t{row} * width + channel_));
  }
  __device__ void push_history(const std::byte* page) {
#pragma unroll
    for (int age = 0; age < kHistory; ++age) {
      push(page != nullptr ? load_vector(reinterpret_cast<const Bf16*>(page) + history_offset(age))
                           : Bf16x8{});
    }
  }
  __device__ void store_history(std::byte* page) const {
#pragma unroll
    for (int age = 0; age < kHistory; ++age) {
      store_vector(reinterpret_cast<Bf16*>(page) + history_offset(age), inputs_[age + 1]);
    }
  }

  // All lanes of a warp call this together.
  __device__ Bf16x8 convolve() const {
    float values[kVectorValues];
    float squares = 0;
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < DeltaShape::kTaps; ++tap) {
        sum += widen(taps_[at].values[tap]) * widen(inputs_[tap].values[at]);
      }
      values[at] = silu(sum);
      squares += values[at] * values[at];
    }
    float scale = rsqrtf(warp_sum<kHeadLanes>(squares) + 1e-6F);
    if (channel_ < op_.shape.key_width()) scale *= rsqrtf(kDeltaHeadSize);
    if (channel_ >= 2 * op_.shape.key_width()) scale = 1;
    Bf16x8 output;
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) output.values[at] = narrow(values[at] * scale);
    return output;
  }

 private:
  __device__ int history_offset(int age) const {
    return 2 * state_offset(op_.shape.value_heads, 0) + age * op_.shape.convolved_width() +
           channel_;
  }

  const DeltaOp& op_;
  const int channel_;
  Bf16Vector<DeltaShape::kTaps> taps_[kVectorValues];
  Bf16x8 inputs_[DeltaShape::kTaps] = {};
};

// A block has a run of rows, so that it loads its taps once. Only a segment's first run reads the
// history, so that run can also replace it.
constexpr int kRunRows = 8;
static_assert(kRunRows >= kHistory);

__global__ __launch_bounds__(kThreads) void convolve_kernel(const __grid_constant__ DeltaOp op,
                                                            const DeltaBatch batch,
                                                            const DeltaBuffers buffers) {
  const int first_row = blockIdx.x;
  const int segment = batch.group.row_segments[first_row];
  const int place = segment < 0 ? 1 : first_row - batch.row_offsets[segment];
  if (place % kRunRows != 0) {
    wait_for_earlier_kernels();
    return;
  }
  const int width = op.shape.convolved_width();
  const int channel = (blockIdx.y * kThreads + threadIdx.x) * kVectorValues;
  const bool exists = channel < width;
  const int segment_end = batch.row_offsets[segment + 1];
  const int end_row = min(first_row + kRunRows, segment_end);
  const StatePages pages(op, batch, segment);
  Window window(op, exists ? channel : 0);
  wait_for_earlier_kernels();

  if (place > 0) {
    for (int row = first_row - kHistory; row < first_row; ++row) window.push_row(row);
  } else if (exists) {
    window.push_history(pages.before);
  }
  for (int row = first_row; row < end_row; ++row) {
    window.push_row(row);
    const Bf16x8 output = window.convolve();
    if (exists) store_vector(buffers.convolved + int64_t{row} * width + channel, output);
    for (int head = blockIdx.y * kThreads + threadIdx.x; head < op.shape.value_heads;
         head += gridDim.y * kThreads) {
      buffers.rates[int64_t{row} * op.shape.value_heads + head] = rates_of(op, row, head);
    }
  }
  if (place > 0 || !exists) return;
  for (int row = max(end_row, segment_end - kHistory); row < segment_end; ++row)
    window.push_row(row);
  window.store_history(pages.after);
}

constexpr int kWarpChannels = 8;
constexpr int kBlockChannels = kThreads / kWarpThreads * kWarpChannels;
constexpr int kLaneKeys = kDeltaHeadSize / kWarpThreads;

__device__ float4 load_keys(const Bf16* address) {
  const Bf16Vector<kLaneKeys> keys = load_vector<kLaneKeys>(address);
  return {widen(keys.values[0]), widen(keys.values[1]), widen(keys.values[2]),
          widen(keys.values[3])};
}

// Across a warp.
__device__ float dot(float4 a, float4 b) {
  return warp_sum(a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w);
}

// One token. It is bound by reading and writing the state. Blocks are (segment, head, channels).
__global__ __launch_bounds__(kThreads) void recur_kernel(const __grid_constant__ DeltaOp op,
                                                         const DeltaBatch batch,
                                                         const DeltaBuffers buffers) {
  const int row = batch.row_offsets[blockIdx.x];
  const bool has_one_row = batch.row_offsets[blockIdx.x + 1] == row + 1;
  wait_for_earlier_kernels();
  if (!has_one_row) return;
  const StatePages pages(op, batch, blockIdx.x);
  const int head = blockIdx.y;
  const int first_channel =
      blockIdx.z * kBlockChannels + threadIdx.x / kWarpThreads * kWarpChannels;
  const int first_key = threadIdx.x % kWarpThreads * kLaneKeys;
  const auto index_of = [&](int at) {
    return (state_offset(head, first_channel + at) + first_key) / kLaneKeys;
  };
  float4 states[kWarpChannels] = {};
  if (pages.before != nullptr) {
#pragma unroll
    for (int at = 0; at < kWarpChannels; ++at)
      states[at] = reinterpret_cast<const float4*>(pages.before)[index_of(at)];
  }

  const HeadColumns columns(op.shape, head);
  const Bf16* const convolved = buffers.convolved + int64_t{row} * op.shape.convolved_width();
  const float4 q = load_keys(convolved + columns.q + first_key);
  const float4 k = load_keys(convolved + columns.k + first_key);
  const Bf16x8 v = load_vector(convolved + columns.v + first_channel);
  const float2 rates = buffers.rates[int64_t{row} * op.shape.value_heads + head];
  const float decay = __expf(rates.x);
  Bf16x8 output;
#pragma unroll
  for (int at = 0; at < kWarpChannels; ++at) {
    const float4 old = states[at];
    const float change = rates.y * (widen(v.values[at]) - decay * dot(old, k));
    const float4 state{decay * old.x + change * k.x, decay * old.y + change * k.y,
                       decay * old.z + change * k.z, decay * old.w + change * k.w};
    reinterpret_cast<float4*>(pages.after)[index_of(at)] = state;
    output.values[at] = narrow(dot(state, q));
  }
  if (first_key > 0) return;
  store_vector(
      op.output + int64_t{row} * op.shape.value_width() + head * kDeltaHeadSize + first_channel,
      output);
}

__global__ void gated_norm_kernel(const __grid_constant__ DeltaOp op) {
  wait_for_earlier_kernels();
  const int width = op.shape.value_width();
  const int channel = (blockIdx.y * kThreads + threadIdx.x) * kVectorValues;
  const bool exists = channel < width;
  const int64_t row = blockIdx.x;
  Bf16* const output = op.output + row * width + channel;
  Bf16x8 vector = exists ? load_vector(output) : Bf16x8{};
  float squares = 0;
#pragma unroll
  for (const Bf16 value : vector.values) squares += widen(value) * widen(value);
  const float scale = rsqrtf(warp_sum<kHeadLanes>(squares) / kDeltaHeadSize + op.norm.epsilon);
  if (!exists) return;

  const int z_column = op.shape.convolved_width();
  const Bf16x8 z = load_vector(op.qkvz + row * (z_column + width) + z_column + channel);
  const Bf16x8 weights = load_vector(op.norm.weight + channel % kDeltaHeadSize);
#pragma unroll
  for (int at = 0; at < kVectorValues; ++at) {
    vector.values[at] =
        narrow(widen(vector.values[at]) * scale * (op.norm.offset + widen(weights.values[at])) *
               silu(widen(z.values[at])));
  }
  store_vector(output, vector);
}

}  // namespace

void launch_delta(const Queue& queue, const DeviceBatch& batch, const DeltaOp& op,
                  const DeltaBuffers& buffers) {
  const auto blocks_across = [](int width) { return ceil_div(width, kThreads * kVectorValues); };
  const DeltaBatch parts(batch, op);
  launch(queue, convolve_kernel, dim3(op.rows, blocks_across(op.shape.convolved_width())), kThreads,
         0, op, parts, buffers);
  if (parts.group.long_segment_count > 0) launch_delta_chunks(queue, batch, op, buffers);
  if (parts.group.long_segment_count < batch.segment_count) {
    launch(queue, recur_kernel,
           dim3(batch.segment_count, op.shape.value_heads, kDeltaHeadSize / kBlockChannels),
           kThreads, 0, op, parts, buffers);
  }
  launch(queue, gated_norm_kernel, dim3(op.rows, blocks_across(op.shape.value_width())), kThreads,
         0, op);
}

}  // namespace plimsoll::gpu
