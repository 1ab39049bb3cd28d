#include "device/cuda/gemm.h"

#include <cublasLt.h>

#include <map>
#include <tuple>

#include "base/error.h"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

void check_blas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::kUnavailable : ErrorKind::kInternal,
       "cuBLASLt failed while {}: {}", doing, cublasLtGetStatusString(status));
}

// cuBLASLt is column-major, so it computes the transpose: weight * input^T.
struct Problem {
  Problem(const LinearOp& op, int rows, int output_stride) {
    check_blas(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), kDoing);
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (op.bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias);
    }
    const int inputs = op.weight.columns;
    const int outputs = op.weight.rows;
    const cudaDataType type = op.epilogue == Epilogue::kStoreFloat ? CUDA_R_32F : CUDA_R_16BF;
    check_blas(cublasLtMatrixLayoutInit(&weight, CUDA_R_16BF, inputs, outputs, inputs), kDoing);
    check_blas(cublasLtMatrixLayoutInit(&input, CUDA_R_16BF, inputs, rows, inputs), kDoing);
    check_blas(cublasLtMatrixLayoutInit(&output, type, outputs, rows, output_stride), kDoing);
  }

  template <typename Value>
  void set(cublasLtMatmulDescAttributes_t name, const Value& value) {
    check_blas(cublasLtMatmulDescSetAttribute(&product, name, &value, sizeof(Value)), kDoing);
  }

  static constexpr const char* kDoing = "describing a product";
  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatrixLayoutOpaque_t weight{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t output{};
};

}  // namespace

struct Gemm::Parts {
  Parts(const Context& context, ForeignMeter& foreign_meter)
      : handle(context), meter(foreign_meter) {}

  cublasLtMatmulAlgo_t choose(const LinearOp& op, int rows, int output_stride,
                              size_t workspace_bytes) const {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check_blas(cublasLtMatmulPreferenceInit(&preference), "choosing a kernel");
    // Partial sums must not be rounded to bf16 on their way.
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    check_blas(cublasLtMatmulPreferenceSetAttribute(&preference,
                                                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                    &reductions, sizeof reductions),
               "choosing a kernel");
    check_blas(
        cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &workspace_bytes, sizeof workspace_bytes),
        "choosing a kernel");
    Problem problem(op, rows, output_stride);
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    check_blas(cublasLtMatmulAlgoGetHeuristic(handle.get(), &problem.product, &problem.weight,
                                              &problem.input, &problem.output, &problem.output,
                                              &preference, 1, &best, &count),
               "choosing a kernel");
    if (count == 0) check_blas(CUBLAS_STATUS_NOT_SUPPORTED, "choosing a kernel");
    return best.algo;
  }

  cublasStatus_t multiply(cudaStream_t stream, const LinearOp& op, int output_stride,
                          const cublasLtMatmulAlgo_t& kernel,
                          std::span<std::byte> workspace) const {
    Problem problem(op, op.rows, output_stride);
    const float product_scale = 1;
    const float output_scale = op.epilogue == Epilogue::kAdd ? 1 : 0;
    return cublasLtMatmul(handle.get(), &problem.product, &product_scale, op.weight.data,
                          &problem.weight, op.input, &problem.input, &output_scale, op.output,
                          &problem.output, op.output, &problem.output, &kernel, workspace.data(),
                          workspace.size(), stream);
  }

  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  ForeignMeter& meter;
  std::map<std::tuple<int, int, int, int, Epilogue, bool>, cublasLtMatmulAlgo_t> kernels;
};

Gemm::Gemm(const Context& context, ForeignMeter& meter)
    : multiprocessors_(context.gpu().card().multiprocessors) {
  const Context::Current current(context);
  if (context.abilities().has_warpgroups) hopper_.emplace(meter);
  if (!context.abilities().uses_cublas) {
    meter.around([&] { prepare_dense_product(); });
    return;
  }
  parts_ = std::make_unique<Parts>(context, meter);
  meter.around([&] { check_blas(cublasLtCreate(parts_->handle.out()), "starting"); });
}

Gemm::~Gemm() = default;

void Gemm::run(const Queue& queue, const LinearOp& op, int output_stride,
               std::span<std::byte> workspace) {
  if (!parts_) {
    if (hopper_ && HopperProducts::takes(op, output_stride)) {
      hopper_->run(queue, op, output_stride, {.weights_are_fresh = true});
    } else {
      launch_dense_product(queue, op, output_stride, multiprocessors_, workspace);
    }
    return;
  }
  cudaStream_t stream = queue.stream;
  Parts& parts = *parts_;
  const int bucket = row_bucket(op.rows);
  const std::tuple key(bucket, op.weight.rows, op.weight.columns, output_stride, op.epilogue,
                       op.bias != nullptr);
  const auto known = parts.kernels.find(key);
  if (known != parts.kernels.end() && parts.multiply(stream, op, output_stride, known->second,
                                                     workspace) == CUBLAS_STATUS_SUCCESS) {
    return;
  }
  // A kernel's module is loaded at its first launch. A few kernels refuse part of their bucket.
  parts.meter.around([&] {
    cublasLtMatmulAlgo_t& kernel = parts.kernels[key] =
        parts.choose(op, bucket, output_stride, workspace.size());
    if (parts.multiply(stream, op, output_stride, kernel, workspace) == CUBLAS_STATUS_SUCCESS)
      return;
    kernel = parts.choose(op, op.rows, output_stride, workspace.size());
    check_blas(parts.multiply(stream, op, output_stride, kernel, workspace), "multiplying");
  });
}

}  // namespace plimsoll::gpu
