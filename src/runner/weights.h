#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/device.h"
#include "memory/region.h"
#include "models/model_spec.h"

namespace plimsoll {

struct RunnerClaims {
  const Claim& device;
  const Claim& host;
};

// A declared tensor's shape, format and placement, with no data. An absent one has no rows.
Matrix matrix_of(const TensorSpec& tensor);

// The part of a tensor that one token meets, on average: of the experts, only those it is sent to.
double active_share(const ModelSpec& model, const TensorSpec& tensor);

// The memory of a model's declared tensors, mapped and not yet filled.
class Weights {
 public:
  // Throws kDoesNotFit when a ledger refuses, and kUnavailable when the system does.
  Weights(Device& device, RunnerClaims claims, const ModelSpec& model);

  // By TensorId.
  std::span<const Matrix> matrices() const { return matrices_; }
  std::span<const std::byte> memory(Placement placement) const;

 private:
  std::vector<Matrix> matrices_;
  Region on_device_;
  Reservation page_tables_;  // the device's own, for the memory on the host
  std::optional<Region> on_host_;
};

// Throws, in the same way, unless `result` is kMapped.
void require_mapped(MapResult result, const Device& device, std::string_view what, int64_t bytes);

}  // namespace plimsoll
