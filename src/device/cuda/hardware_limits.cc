#include "device/cuda/hardware_limits.h"

#include <algorithm>
#include <limits>

namespace plimsoll::gpu {
namespace {

double best_seconds(const Context& context, const Queue& queue, const std::function<void()>& work) {
  constexpr int kRuns = 10;
  const EventHandle start(context, cudaEventDefault);
  const EventHandle end(context, cudaEventDefault);
  float best_ms = std::numeric_limits<float>::max();
  for (int run = 0; run < kRuns; ++run) {
    work();  // keeps the GPU busy while the timed launch is queued
    check(cudaEventRecord(start.get(), queue.stream), "being timed");
    work();
    check(cudaEventRecord(end.get(), queue.stream), "being timed");
    check(cudaEventSynchronize(end.get()), "being timed");
    float elapsed_ms = 0;
    check(cudaEventElapsedTime(&elapsed_ms, start.get(), end.get()), "being timed");
    best_ms = std::min(best_ms, elapsed_ms);
  }
  return best_ms / 1000.0;
}

}  // namespace

HardwareLimits time_hardware(const Context& context, const Queue& queue, Gemm& gemm,
                             std::span<const std::byte> readable, std::span<std::byte> writable) {
  const double read_seconds = best_seconds(context, queue, [&] {
    launch_read(queue, readable, context.gpu().card().multiprocessors, writable.data());
  });

  // Square matrices out of the readable range, since zeros would multiply faster than real data.
  int size = 8192;
  const auto matrix_bytes = [&] { return size_t{sizeof(Bf16)} * size * size; };
  while (2 * matrix_bytes() > readable.size() || matrix_bytes() > writable.size()) size /= 2;
  const LinearOp product{
      .input = reinterpret_cast<const Bf16*>(readable.data()),
      .rows = size,
      .weight = {const_cast<std::byte*>(readable.data()) + matrix_bytes(), size, size},
      .output = writable.data()};
  const double product_seconds = best_seconds(
      context, queue, [&] { gemm.run(queue, product, size, writable.subspan(matrix_bytes())); });
  return {static_cast<double>(readable.size()) / read_seconds,
          2.0 * size * size * size / product_seconds};
}

}  // namespace plimsoll::gpu
