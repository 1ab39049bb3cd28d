#include "runner/weights.h"

#include <algorithm>
#include <iterator>

#include "base/arithmetic.h"
#include "base/error.h"
#include "memory/arena.h"

namespace plimsoll {
namespace {

// A GPU takes 8 bytes for each page of 4 KiB that it can address on the host, and directories.
constexpr int64_t kPinnedBytesPerPageTableByte = 400;

std::vector<Matrix> matrices_of(const ModelSpec& model) {
  std::vector<Matrix> matrices;
  std::ranges::transform(model.tensors, std::back_inserter(matrices), matrix_of);
  return matrices;
}

int64_t bytes_of(std::span<const Matrix> matrices, Placement placement, const Sizing& sizing) {
  int64_t bytes = 0;
  for (const Matrix& matrix : matrices) {
    if (matrix.rows == 0 || matrix.is_on_host != (placement == Placement::kHost)) continue;
    bytes += round_up(sizing.matrix_bytes(matrix), Arena::kAlignmentBytes);
  }
  return bytes;
}

}  // namespace

Matrix matrix_of(const TensorSpec& tensor) {
  if (!tensor.computed.empty()) {
    return {nullptr, static_cast<int>(ceil_div(tensor.computed.size(), sizeof(Bf16))), 1,
            tensor.format};
  }
  return {.rows = tensor.rows() * (tensor.is_float ? 2 : 1),
          .columns = tensor.columns + tensor.padding_columns,
          .format = tensor.format,
          .is_reordered = tensor.is_reordered,
          .is_on_host = tensor.placement == Placement::kHost,
          .rounds_inputs = tensor.rounds_inputs};
}

double active_share(const ModelSpec& model, const TensorSpec& tensor) {
  if (tensor.use != TensorUse::kExpert || !model.routing) return 1;
  return static_cast<double>(model.routing->chosen_count) / model.routing->expert_count;
}

void require_mapped(MapResult result, const Device& device, std::string_view what, int64_t bytes) {
  if (result == MapResult::kMapped) return;
  const bool is_over_limit = result == MapResult::kOverLimit;
  fail(is_over_limit ? ErrorKind::kDoesNotFit : ErrorKind::kUnavailable,
       "{} for {} cannot be had on {}: {}", format_byte_size(bytes), what,
       device.sizing().traits().name,
       is_over_limit ? "it would pass the limit\n  raise --memory-limit"
                     : "the memory that was free has been taken");
}

Weights::Weights(Device& device, RunnerClaims claims, const ModelSpec& model)
    : matrices_(matrices_of(model)),
      on_device_(device.mapper(), claims.device, Account::kWeights,
                 bytes_of(matrices_, Placement::kDevice, device.sizing())) {
  const Sizing& sizing = device.sizing();
  const int64_t device_bytes = bytes_of(matrices_, Placement::kDevice, sizing);
  const int64_t host_bytes = bytes_of(matrices_, Placement::kHost, sizing);
  require_mapped(on_device_.grow_to(device_bytes), device, "the weights", device_bytes);
  if (host_bytes > 0) {
    page_tables_ = claims.device.reserve(
        Account::kKernels,
        round_up(ceil_div(host_bytes, kPinnedBytesPerPageTableByte), kMappingBytes));
    on_host_.emplace(device.host_mapper(), claims.host, Account::kWeights, host_bytes);
    if (const MapResult result = on_host_->grow_to(host_bytes); result != MapResult::kMapped) {
      const bool is_over_limit = result == MapResult::kOverLimit;
      fail(is_over_limit ? ErrorKind::kDoesNotFit : ErrorKind::kUnavailable,
           "{} for the weights cannot be had on the host: {}", format_byte_size(host_bytes),
           is_over_limit ? "it would pass the limit\n  raise --host-memory-limit"
                         : "the system would not pin so much memory");
    }
  }
  Arena device_arena(on_device_.base(), device_bytes);
  Arena host_arena(on_host_ ? on_host_->base() : nullptr, host_bytes);
  for (Matrix& matrix : matrices_) {
    if (matrix.rows == 0) continue;
    matrix.data = (matrix.is_on_host ? host_arena : device_arena).take(sizing.matrix_bytes(matrix));
  }
}

std::span<const std::byte> Weights::memory(Placement placement) const {
  if (placement == Placement::kHost && !on_host_) return {};
  const Region& region = on_host_ && placement == Placement::kHost ? *on_host_ : on_device_;
  return {region.base(), static_cast<size_t>(region.mapped_bytes())};
}

}  // namespace plimsoll
