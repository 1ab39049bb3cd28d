#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "checkpoint/safetensors.h"
#include "models/model.h"
#include "runner/cache_storage.h"
#include "runner/image_store.h"
#include "runner/weights.h"

namespace plimsoll {

// All of one model's state on one device. It does as Steps say and decides nothing, so destroying
// it gives everything back, and the same shape builds it again. One thread uses it at a time.
class Runner {
 public:
  // Maps the weights. The device, the model and the claims must outlive the Runner.
  Runner(Device& device, const Model& model, RunnerShape shape, RunnerClaims claims);
  ~Runner();

  void load(const Safetensors& checkpoint, const std::function<bool()>& is_cancelled);
  // Launches every kind of kernel once, so that what libraries take lazily is taken and measured
  // before the cache competes for it. It comes before load(), and nothing may be mapped but the
  // weights, before or after.
  void warm_up();
  // From now on, newly mapped host memory is made resident at once.
  void take_eagerly() { takes_eagerly_ = device_.sizing().traits().is_host; }

  MappingReport apply(const MemoryChange& change);
  void launch(const Step& step);
  // Waits for the oldest step in flight.
  void wait(std::vector<PickResult>& results);
  bool has_finished_step() { return stream_->has_finished_step(); }

  enum class Layers { kAll, kOneOfEachKind };
  // Runs the heaviest step of so many rows, on one block of each group's first slab, and returns
  // the scratch that it took. Its results mean nothing, and no other rank takes part.
  int64_t rehearse(int rows, Layers layers);
  // The same for one piece of an image, with the image store mapped.
  int64_t rehearse_tower(int tokens);

  // With nothing in flight. Throws if the scratch for it cannot be had. Where a step reads some of
  // its weights from the host, the speed of reading is that of the mix.
  HardwareLimits measure_limits();

  const RunnerShape& shape() const { return shape_; }
  // Foreign bytes that were measured beyond their allowance.
  int64_t unplanned_bytes() const { return kernels_.bytes() - stream_footprint_.kernels_bytes; }

 private:
  void write_plain_column_orders();
  void correct_kernels_charge();
  MapResult set_scratch_tiers(int tiers);
  void warm_up_tower();
  int64_t issue_tower(const TowerWork& work, bool is_warm_up);
  void run_layers(Pass& pass, std::span<const EmbeddingSplice> splices, Bf16* hidden) const;
  int64_t issue(const Step& step, StepExtent extent, std::optional<Layers> rehearsed);
  void issue_picks(Pass& pass, const Bf16* hidden, int pick_count);

  Device& device_;
  const Model& model_;
  const RunnerShape shape_;
  const RunnerClaims claims_;
  const StreamFootprint stream_footprint_;
  Reservation staging_;
  Reservation kernels_;
  Weights weights_;
  CacheStorage cache_;
  std::optional<ImageStore> images_;
  Region scratch_;  // the stream's storage, then the arena of a pass
  std::vector<int> layers_of_each_kind_;
  int scratch_tiers_ = 0;
  int steps_in_flight_ = 0;
  bool takes_eagerly_ = false;
  std::unique_ptr<Stream> stream_;  // last, so that its work has ended before anything is unmapped
};

}  // namespace plimsoll
