#include "device/cuda/linear.h"

#include <algorithm>

#include "device/cuda/one_row_linear.h"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

void multiply_in_slices(const Queue& queue, Gemm& gemm, const LinearOp& op,
                        const LinearWorkspace& layout, std::byte* workspace) {
  const Matrix& weight = op.weight;
  const int64_t row_bytes = weight.columns * int64_t{sizeof(Bf16)};
  const int64_t value_bytes = op.epilogue == Epilogue::kStoreFloat ? sizeof(float) : sizeof(Bf16);
  for (int first = 0; first < weight.rows; first += layout.slice_rows) {
    LinearOp slice = op;
    slice.weight = {workspace + layout.expanded, std::min(layout.slice_rows, weight.rows - first),
                    weight.columns};
    slice.output = static_cast<std::byte*>(op.output) + first * value_bytes;
    if (op.bias != nullptr) slice.bias += first;
    if (is_coded(weight.format)) {
      launch_expand(queue, weight, first, slice.weight.rows,
                    reinterpret_cast<Bf16*>(slice.weight.data));
    } else {
      check(cudaMemcpyAsync(slice.weight.data, weight.data + first * row_bytes,
                            slice.weight.rows * row_bytes, cudaMemcpyDefault, queue.stream),
            "fetching weights from the host");
    }
    gemm.run(queue, slice, weight.rows, {workspace + layout.gemm, kGemmWorkspaceBytes});
  }
}

void multiply_as_bf16(const Queue& queue, Gemm& gemm, const LinearOp& op,
                      const LinearWorkspace& layout, std::byte* workspace) {
  auto* const gate_up = reinterpret_cast<Bf16*>(workspace + layout.gate_up);
  const bool stores_floats = op.epilogue == Epilogue::kStoreFloat;
  LinearOp product = op;
  if (op.epilogue == Epilogue::kSwiGlu) {
    product.epilogue = Epilogue::kStore;
    product.output = gate_up;
  }
  if (stores_floats) product.bias = nullptr;
  if (linear_path(op) == LinearPath::kExpanded) {
    multiply_in_slices(queue, gemm, product, layout, workspace);
  } else {
    gemm.run(queue, product, op.weight.rows, {workspace + layout.gemm, kGemmWorkspaceBytes});
  }
  if (op.epilogue == Epilogue::kSwiGlu) {
    launch_swiglu(queue, gate_up, op.rows, op.weight.rows / 2, static_cast<Bf16*>(op.output));
  }
  if (stores_floats && op.bias != nullptr) {
    launch_add_bias(queue, static_cast<float*>(op.output), op.rows, op.weight.rows, op.bias);
  }
}

bool suits_hopper_kernel(Gemm& gemm, const LinearOp& op) {
  if (gemm.hopper() == nullptr || op.rows <= kSkinnyRows || op.weight.is_on_host ||
      !HopperProducts::takes(op, output_width(op))) {
    return false;
  }
  if (multiplies_fp8(op.weight)) return true;
  // It decodes the weights again for each tile of rows, which at last costs more than expanding
  // them.
  if (is_coded(op.weight.format)) {
    const int bits = code_bits(op.weight.format);
    return op.rows <= (bits == 4 ? 2048 : bits == 8 ? 1024 : 512);
  }
  // cuBLASLt's products are a little quicker, but leave SwiGLU to another kernel.
  return op.epilogue == Epilogue::kSwiGlu || !gemm.has_library();
}

}  // namespace

void run_linear(const Queue& queue, Gemm& gemm, const GpuCard& card, const LinearOp& op,
                std::byte* workspace) {
  const LinearWorkspace layout(op);
  const bool uses_hopper_kernel = suits_hopper_kernel(gemm, op);
  LinearOp rest = op;
  if (uses_hopper_kernel && multiplies_fp8(op.weight)) {
    auto* const scales = reinterpret_cast<float*>(workspace + layout.input_scales);
    launch_round_input(queue, op, workspace + layout.prepared, scales);
    rest.input = reinterpret_cast<const Bf16*>(workspace + layout.prepared);
    gemm.hopper()->run(queue, rest, output_width(op), {.token_scales = scales});
    return;
  }
  if (layout.prepares_input) {
    auto* const prepared = reinterpret_cast<Bf16*>(workspace + layout.prepared);
    launch_prepare_input(queue, op, prepared);
    rest.input = prepared;
    rest.norm = {};
  }
  if (try_one_row_linear(queue, rest, card.multiprocessors)) return;
  const LinearPath path = linear_path(op);
  if (uses_hopper_kernel) {
    gemm.hopper()->run(queue, rest, output_width(op), {});
  } else if (path == LinearPath::kTiled) {
    launch_coded_tiled_linear(queue, rest, card.multiprocessors,
                              {workspace + layout.gemm, kGemmWorkspaceBytes});
  } else if (path != LinearPath::kSkinny) {
    multiply_as_bf16(queue, gemm, rest, layout, workspace);
  } else if (is_coded(op.weight.format)) {
    launch_coded_skinny_linear(queue, rest);
  } else {
    launch_skinny_linear(queue, rest);
  }
}

}  // namespace plimsoll::gpu
