#pragma once

#include <deque>
#include <future>
#include <memory>
#include <optional>

#include "engine/replica_chooser.h"
#include "engine/step_loop.h"

namespace plimsoll {

// The copies of an engine's model, each with a step loop of its own, as if they were one. There is
// only one without data parallelism. Once it is built, any thread may call it.
class Replicas {
 public:
  struct Ground {
    const Runtime& runtime;
    const EngineOptions& options;
    const Claim& host_claim;
    MaskMaker& mask_maker;
    std::shared_ptr<const ImageProcessor> image_processor;
    std::span<const std::unique_ptr<Residency>> residencies;  // awake, unless there is a seat
    std::span<const Claim> decoding_claims;                   // one for each
    Seat* seat = nullptr;                                     // for a model that takes turns
  };

  explicit Replicas(const Ground& ground);

  StepLoop& choose(const Request& request, std::span<const PromptPiece> pieces);
  StepLoop& first() { return loops_.front(); }

  // Gives each loop an order. The future is ready when all are done, with the first failure.
  std::future<void> order_all(
      const std::function<void(StepLoop&, std::shared_ptr<Completion>)>& order);
  std::future<void> give_back();
  std::future<void> reset_prefix_cache();

  EngineState state() const;
  EngineStats stats() const;
  std::optional<std::string> health_problem() const;
  std::optional<std::string> waking_problem() const;

 private:
  Reservation chooser_charge_;
  std::optional<ReplicaChooser> chooser_;
  std::deque<StepLoop> loops_;
};

}  // namespace plimsoll
