#include "device/cuda/hopper_product.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/cuda/status.h"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

constexpr int kBoxRowBytes = 128;
constexpr int kBandHalfRows = 8;

struct Dimension {
  int64_t size = 1;
  int64_t stride_bytes = 0;
  int box = 1;
};

// Innermost first. A box's rows have 64 or 128 bytes, and are swizzled.
CUtensorMap describe_tensor(const void* data, bool has_bf16,
                            const std::array<Dimension, 4>& dimensions) {
  std::array<cuuint64_t, 4> sizes{};
  std::array<cuuint64_t, 4> strides{};
  std::array<cuuint32_t, 4> box{};
  for (size_t i = 0; i < dimensions.size(); ++i) {
    sizes[i] = dimensions[i].size;
    strides[i] = dimensions[i].stride_bytes;
    box[i] = dimensions[i].box;
  }
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  const bool is_wide = box[0] * (has_bf16 ? sizeof(Bf16) : 1) == kBoxRowBytes;
  CUtensorMap map;
  check(cuTensorMapEncodeTiled(
            &map, has_bf16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8,
            sizes.size(), const_cast<void*>(data), sizes.data(), &strides[1], box.data(),
            steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            is_wide ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a matrix");
  return map;
}

CUtensorMap describe_matrix(const void* data, bool has_bf16, Dimension columns, Dimension rows) {
  const Dimension single{.stride_bytes = rows.stride_bytes};
  return describe_tensor(data, has_bf16, {columns, single, single, rows});
}

// With SwiGLU, eight gate rows and their eight up rows alternate, so that one thread has both sums.
CUtensorMap describe_weights(const LinearOp& op, int64_t row_bytes, int box_rows) {
  const Matrix& weight = op.weight;
  const bool has_nibbles = is_coded(weight.format) && lower_code_bits(weight.format) == 4;
  const Dimension bytes{.size = row_bytes, .box = has_nibbles ? kBoxRowBytes / 2 : kBoxRowBytes};
  if (op.epilogue != Epilogue::kSwiGlu) {
    return describe_matrix(weight.data, false, bytes, {weight.rows, row_bytes, box_rows});
  }
  const int outputs = weight.rows / 2;
  return describe_tensor(
      weight.data, false,
      {bytes,
       {kBandHalfRows, row_bytes, kBandHalfRows},
       {2, outputs * row_bytes, 2},
       {outputs / kBandHalfRows, kBandHalfRows * row_bytes, box_rows / (2 * kBandHalfRows)}});
}

HopperTask make_task(const LinearOp& op, int output_stride, const Tiling& tiling,
                     HopperProducts::Extras extras) {
  // Their inputs stay in the L2 cache while the weights pass.
  constexpr int kSweepTokens = 2048;
  constexpr int64_t kBf16Bytes = sizeof(Bf16);
  const Matrix& weight = op.weight;
  HopperTask task{};
  int64_t weight_row_bytes = weight.columns * kBf16Bytes;
  int64_t token_bytes = weight_row_bytes;
  if (is_coded(weight.format)) {
    const CodedLayout layout(weight);
    weight_row_bytes = layout.row_bytes;
    if (multiplies_fp8(weight)) token_bytes = layout.row_bytes;
    task.weight_scales = weight.data + layout.scales;
    task.row_scales_bytes = layout.row_scales_bytes;
  }
  task.tokens = describe_matrix(
      op.input, false, {.size = token_bytes, .box = kBoxRowBytes},
      {op.rows, token_bytes, tiling.tile_tokens / (tiling.sharing == Sharing::kTokens ? 2 : 1)});
  task.weights = describe_weights(op, weight_row_bytes,
                                  kHopperTileRows / (tiling.sharing == Sharing::kWeights ? 2 : 1));
  if (op.epilogue != Epilogue::kStoreFloat) {
    const int box_outputs = kHopperTileRows / (op.epilogue == Epilogue::kSwiGlu ? 4 : 2);
    task.output = describe_matrix(
        op.output, true, {.size = output_width(op), .box = box_outputs},
        {op.rows, output_stride * kBf16Bytes, stored_box_tokens(tiling.tile_tokens)});
  }
  task.op = op;
  task.output_stride = output_stride;
  task.tiling = tiling;
  task.steps = ceil_div(weight.columns, hopper_step_columns(weight));
  task.token_patches = ceil_div(op.rows, tiling.patch_tokens());
  task.weight_patches = ceil_div(weight.rows, tiling.patch_rows());
  task.sweep_patches = ceil_div(task.token_patches, ceil_div(op.rows, kSweepTokens));
  task.weights_are_fresh = extras.weights_are_fresh;
  task.token_scales = extras.token_scales;
  return task;
}

// Loads the kernel into the current context, the first time.
CUfunction function_of(const void* kernel) {
  cudaFunction_t function = nullptr;
  check(cudaGetFuncBySymbol(&function, kernel), "loading a kernel");
  return function;
}

struct ClusterLaunch {
  ClusterLaunch(const Queue& queue, int clusters, int cluster_blocks) {
    attributes[0].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[0].value.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
    attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[1].value.programmaticStreamSerializationAllowed = 1;
    config = {.gridDimX = static_cast<unsigned>(clusters * cluster_blocks),
              .gridDimY = 1,
              .gridDimZ = 1,
              .blockDimX = kHopperThreads,
              .blockDimY = 1,
              .blockDimZ = 1,
              .sharedMemBytes = kHopperSharedBytes,
              .hStream = queue.stream,
              .attrs = attributes.data(),
              .numAttrs = queue.overlaps_kernels ? 2U : 1U};
  }

  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{};
};

}  // namespace

HopperProducts::HopperProducts(ForeignMeter& meter) : meter_(meter) {
  const HopperKernels& kernels = dense_hopper_kernels(false);
  load(kernels);
  for (int blocks = 1; blocks <= kLargestCluster; ++blocks) {
    const ClusterLaunch launch({}, 1, blocks);
    check(cuOccupancyMaxActiveClusters(&clusters_.counts[blocks], function_of(kernels.functions[0]),
                                       &launch.config),
          "describing itself");
  }
}

void HopperProducts::load(const HopperKernels& kernels) {
  if (loaded_.contains(&kernels)) return;
  meter_.around([&] {
    for (const void* const kernel : kernels.functions) {
      check(cuFuncSetAttribute(function_of(kernel), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               kHopperSharedBytes),
            "loading a kernel");
    }
  });
  loaded_.insert(&kernels);
}

bool HopperProducts::takes(const LinearOp& op, int output_stride) {
  return op.epilogue == Epilogue::kStoreFloat ||
         (output_width(op) % kBandHalfRows == 0 && output_stride % kBandHalfRows == 0);
}

void HopperProducts::run(const Queue& queue, const LinearOp& op, int output_stride, Extras extras) {
  const HopperKernels& kernels = decodes_weights(op.weight)
                                     ? coded_hopper_kernels(op.weight.format)
                                     : dense_hopper_kernels(multiplies_fp8(op.weight));
  load(kernels);
  const Tiling tiling = choose_tiling(op, output_stride, kernels.tile_widths, clusters_);
  HopperTask task = make_task(op, output_stride, tiling, extras);
  const int patches = task.token_patches * task.weight_patches;
  // A block that joins sums has no room left to fetch another tile.
  const int clusters = tiling.splits > 1 ? patches : std::min(patches, clusters_.of(tiling));
  const ClusterLaunch launch(queue, clusters, tiling.cluster_blocks());
  const auto index =
      std::ranges::find(kernels.tile_widths, tiling.tile_tokens) - kernels.tile_widths.begin();
  void* arguments[] = {&task};
  check(cuLaunchKernelEx(&launch.config, function_of(kernels.functions[index]), arguments, nullptr),
        "launching a kernel");
}

}  // namespace plimsoll::gpu
