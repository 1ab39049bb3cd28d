#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "engine/engine_options.h"
#include "engine/rank_placement.h"
#include "engine/ranks/crew.h"
#include "engine/residency.h"

namespace plimsoll::ranks {

// Where the ranks find the model.
struct ModelFiles {
  std::filesystem::path folder;
  Config config;
};

// One replica, in processes of its own. Sleep ends them, which leaves nothing of NCCL's behind.
// To the scheduler they are one device, which has what the tightest of them has.
class RankResidency final : public Residency {
 public:
  // Starts asleep. The runtime, the options and the placement outlive it.
  RankResidency(Runtime& runtime, const EngineOptions& options, const RankPlacement& placement,
                int replica, const ModelFiles& files);

  // Starts the ranks without loading, and returns what each has measured, for the plan.
  std::vector<Surroundings> start(const std::function<bool()>& is_cancelled);
  // Before the first wake(). It charges `host_claim` for steering.
  void adopt(const Fit& fit, const Claim& host_claim);

  const RunnerShape& shape() const override { return shape_; }
  bool is_awake() const override { return is_awake_; }
  void wake(const std::function<bool()>& is_cancelled) override;
  void sleep() override;
  void check() const override;
  void set_alarm(const std::function<void()>& alarm) override;

  int64_t available_bytes() const override;
  MappingReport apply(const MemoryChange& change) override;
  void launch(const Step& step) override;
  void wait(std::vector<PickResult>& results) override;
  void take_eagerly() override;
  void keep_what_is_mapped() override;
  HardwareLimits measure_limits() override;

 private:
  std::span<const RuntimeOptions> processes() const;
  double starting_seconds() const;
  void make_room() const;
  template <typename Order>
  std::vector<Body> ask_all(Kind kind, const Order& order, std::string_view doing);
  void undo_excess(const MemoryChange& change, const MappingReport& joint,
                   std::span<const MappingReport> reports);

  const EngineOptions& options_;
  const RankPlacement& placement_;
  const Split split_;
  const int first_number_;
  std::vector<Load> loads_;  // one a rank
  RunnerShape shape_;
  Reservation steering_;
  Message message_;
  bool is_awake_ = false;
  MappingReport mapped_;  // the scratch and the store, on all ranks

  mutable std::mutex mutex_;  // for the alarm, and for changing the crew that others read
  std::function<void()> alarm_;
  std::unique_ptr<Crew> crew_;
  Tenancy listing_;
};

}  // namespace plimsoll::ranks
