#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/safetensors.h"
#include "engine/planning.h"
#include "engine/residency.h"
#include "engine/runtime.h"
#include "engine/seat.h"

namespace plimsoll {

// Fits a model to its devices and brings it there: into this process, or into ranks.
class Deployment {
 public:
  // Throws if there are too few devices. Both outlive it.
  Deployment(Runtime& runtime, const EngineOptions& options, const Turns* turns);

  // Throws if the model does not fit.
  void plan(std::shared_ptr<const Model> model);
  // Opens the devices, plans again with what that has shown, logs the plan, and loads,
  // unless the model takes turns.
  void start(const std::shared_ptr<const Model>& model, std::unique_ptr<Safetensors> checkpoint,
             const std::filesystem::path& folder, const Config& config, const Claim& host_claim);

  const Fit& fit() const { return fit_; }
  std::span<const std::unique_ptr<Residency>> residencies() const { return residencies_; }
  // Null with ranks.
  Claim* device_claim() const { return device_claim_; }
  // As EngineListing spells it.
  const std::string& device_id() const { return device_id_; }

 private:
  void start_ranks(const std::shared_ptr<const Model>& model, const std::filesystem::path& folder,
                   const Config& config, const Claim& host_claim);

  Runtime& runtime_;
  const EngineOptions& options_;
  const Turns* turns_;
  Claim* device_claim_ = nullptr;
  std::optional<RankPlacement> placement_;
  std::string device_id_;
  Fit fit_;
  std::vector<std::unique_ptr<Residency>> residencies_;  // one a replica
};

}  // namespace plimsoll
