#include "runner/weights.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "memory/arena.h"

namespace plimsoll {
namespace {

std::vector<Matrix> shapes_of(const ModelSpec& model) {
  std::vector<Matrix> matrices;
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.placement != Placement::kDevice) {
      fail(ErrorKind::kInternal, "{} declares a tensor in host memory, which no runner can place",
           model.architecture);
    }
    const auto computed_rows = static_cast<int>(ceil_div(tensor.computed.size(), sizeof(Bf16)));
    const int rows = tensor.rows() * (tensor.is_float ? 2 : 1);
    matrices.push_back(tensor.computed.empty() ? Matrix{nullptr, rows, tensor.columns,
                                                        tensor.format, tensor.is_reordered}
                                               : Matrix{nullptr, computed_rows, 1, tensor.format});
  }
  return matrices;
}

int64_t total_bytes_of(std::span<const Matrix> matrices, const Sizing& sizing) {
  int64_t bytes = 0;
  for (const Matrix& matrix : matrices) {
    bytes += round_up(sizing.matrix_bytes(matrix), Arena::kAlignmentBytes);
  }
  return bytes;
}

}  // namespace

void require_mapped(MapResult result, const Device& device, std::string_view what, int64_t bytes) {
  if (result == MapResult::kMapped) return;
  const bool is_over_limit = result == MapResult::kOverLimit;
  fail(is_over_limit ? ErrorKind::kDoesNotFit : ErrorKind::kUnavailable,
       "{} for {} cannot be had on {}: {}", format_byte_size(bytes), what,
       device.sizing().traits().name,
       is_over_limit ? "it would pass the limit\n  raise --memory-limit"
                     : "the memory that was free has been taken");
}

Weights::Weights(Device& device, const Claim& claim, const ModelSpec& model)
    : matrices_(shapes_of(model)),
      total_bytes_(total_bytes_of(matrices_, device.sizing())),
      region_(device.mapper(), claim, Account::kWeights, total_bytes_) {
  require_mapped(region_.grow_to(total_bytes_), device, "the weights", total_bytes_);
  Arena arena(region_.base(), total_bytes_);
  for (Matrix& matrix : matrices_) matrix.data = arena.take(device.sizing().matrix_bytes(matrix));
}

}  // namespace plimsoll
