#pragma once

// The search for the arrangement that fits and loses least.

#include <optional>
#include <vector>

#include "plan/trial.h"

namespace plimsoll {

// As a sentence gives it: "4-bit weights".
inline int nominal_bits(Precision precision) {
  return precision == Precision::kInt4 ? 4 : 8;
}

inline constexpr int kFewConcurrentRequests = 4;

class Fitter {
 public:
  explicit Fitter(PlanRequest request);

  const PlanRequest& request() const { return request_; }
  // What the options ask for, before any fitting.
  const Arrangement& wanted() const { return wanted_; }
  int largest_rows() const { return largest_rows_; }

  // Nothing if no arrangement that the options allow fits.
  std::optional<Arrangement> search() const;
  // After a search that found nothing: the arrangement whose figures show what is short.
  Arrangement nearest_miss() const;

  // With the smallest step, unless `rows` says otherwise.
  Trial measure(const Arrangement& arrangement, std::optional<int> rows = {}) const;
  bool fits(const Trial& trial) const;
  bool cache_fits(const Trial& trial) const;
  // The same arrangement, with the largest step that it has room for.
  Trial with_chosen_step(const Trial& smallest) const;
  // What all of the caches' slabs may take together, on each rank.
  int64_t cache_room_bytes(const Trial& trial) const;
  // In all replicas together.
  int longest_requests_at_once(const Trial& trial) const;
  // A multiple of `granule` below the arrangement's own context; 0 if none fits.
  int longest_context_below(Arrangement arrangement, int granule,
                            std::optional<int> rows = {}) const;

 private:
  bool fits(const Arrangement& arrangement) const { return fits(measure(arrangement)); }
  bool may_move_table() const;
  bool may_move_tower() const;
  bool may_move_layers() const;
  bool may_shrink_images() const;
  int requests_with(const Arrangement& arrangement) const;
  bool is_affordable(const Arrangement& after, const Arrangement& before) const;
  Arrangement with_tower_moved_for_requests(const Arrangement& arrangement) const;
  std::vector<Arrangement> lossy_steps() const;
  std::optional<Arrangement> with_table_placed(Arrangement arrangement) const;
  Arrangement undo_needless_steps(Arrangement arrangement) const;
  std::optional<Arrangement> with_layers_on_host(Arrangement arrangement) const;
  Arrangement with_fewest_host_layers(Arrangement arrangement, int64_t device_bytes) const;

  const PlanRequest request_;
  const DeviceTraits& traits_;
  const Arrangement wanted_;
  const int smallest_rows_;
  const int largest_rows_;
};

}  // namespace plimsoll
