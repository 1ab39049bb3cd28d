#pragma once

#include <optional>

#include "memory/region.h"
#include "models/model.h"
#include "runner/runner_shape.h"
#include "runner/step.h"
#include "runner/weights.h"

namespace plimsoll {

// The memory of encoded images, and of the group that is on its way through the vision tower. It is
// mapped whole or not at all, and the scheduler decides what lies where.
class ImageStore {
 public:
  // For ImageShape::store_bytes.
  static int64_t bytes_for(const ImageShape& shape, int text_width);

  ImageStore(Device& device, const Model& model, const ImageShape& shape, RunnerClaims claims);

  bool is_mapped() const { return region_.mapped_bytes() > 0; }
  MapResult set_mapped(bool is_wanted);

  // Readies a pass over the work's patches. For the first block, it uploads the tables, and any
  // pixels that the pieces have.
  TowerGroup prepare(Stream& stream, Arena& scratch, const TowerWork& work) const;
  // Output 0 replaces the rows' hidden state, and the others add to it.
  void splice(Pass& pass, std::span<const EmbeddingSplice> splices, int output, Bf16* hidden) const;

 private:
  const ImageShape shape_;
  const int text_width_;
  Reservation host_tables_;
  Region region_;
};

}  // namespace plimsoll
