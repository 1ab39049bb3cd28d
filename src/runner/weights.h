#pragma once

#include <span>
#include <vector>

#include "device/device.h"
#include "memory/region.h"
#include "models/model_spec.h"

namespace plimsoll {

// The memory of a model's declared tensors, mapped and not yet filled.
class Weights {
 public:
  // Throws kDoesNotFit when the ledger refuses, and kUnavailable when the system does.
  Weights(Device& device, const Claim& claim, const ModelSpec& model);

  // By TensorId.
  std::span<const Matrix> matrices() const { return matrices_; }
  std::span<const std::byte> memory() const {
    return {region_.base(), static_cast<size_t>(region_.mapped_bytes())};
  }

 private:
  std::vector<Matrix> matrices_;
  int64_t total_bytes_;
  Region region_;
};

// Throws, in the same way, unless `result` is kMapped.
void require_mapped(MapResult result, const Device& device, std::string_view what, int64_t bytes);

}  // namespace plimsoll
