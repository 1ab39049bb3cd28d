#include "engine/deployment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "base/log.h"
#include "engine/local_residency.h"
#include "engine/ranks/rank_residency.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

void announce(const Plan& plan) {
  log_info("{} on {}: weights {}, at least {} and at most {}, under a limit of {}", plan.model,
           plan.device.name, format_byte_size(plan.weights_bytes),
           format_byte_size(plan.device.floor_bytes), format_byte_size(plan.device.peak_bytes),
           format_byte_size(plan.device.limit_bytes));
  for (const std::string& decision : plan.decisions) {
    if (std::ranges::count(plan.compromises, decision) > 0) {
      log_warning("{}", decision);
    } else {
      log_info("{}", decision);
    }
  }
  log_info("The context is {} tokens, and {} such request{} can run at once.", plan.max_model_len,
           plan.concurrent_longest_requests, plan.concurrent_longest_requests == 1 ? "" : "s");
  if (plan.max_image_tokens > 0) log_info("An image has up to {} tokens.", plan.max_image_tokens);
  for (const std::string& warning : plan.warnings) log_warning("{}", warning);
}

std::string bus_ids_of(const RankPlacement& placement) {
  std::set<std::string> ids;
  for (const RuntimeOptions& process : placement.processes) {
    const GpuSearch search = find_gpu(process.gpu_indices.front());
    if (search.gpu) ids.insert(search.gpu->card().bus_id);
  }
  return fmt::format("{}", fmt::join(ids, ","));
}

void tighten(Surroundings& around, const Surroundings& measured) {
  for (const auto limit : {&Surroundings::device_limit_bytes, &Surroundings::host_limit_bytes}) {
    around.*limit = std::min(around.*limit, measured.*limit);
  }
  for (const auto taken : {&Surroundings::context_bytes, &Surroundings::collectives_bytes,
                           &Surroundings::program_bytes}) {
    around.*taken = std::max(around.*taken, measured.*taken);
  }
}

using Cancelled = std::function<bool()>;

// The first failure cancels the others, and is thrown when all have returned.
void side_by_side(size_t count, const Cancelled& is_cancelled,
                  const std::function<void(size_t, const Cancelled&)>& work) {
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  const auto run = [&](size_t index) {
    try {
      work(index, [&] { return has_failed || (is_cancelled && is_cancelled()); });
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    try {
      for (size_t index = 1; index < count; ++index) threads.emplace_back(run, index);
    } catch (...) {
      has_failed = true;
      throw;
    }
    run(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

Deployment::Deployment(Runtime& runtime, const EngineOptions& options, const Turns* turns)
    : runtime_(runtime),
      options_(options),
      turns_(turns),
      device_id_(runtime.machine().device_id()) {
  if (options.fit.split.all_ranks() == 1) return;
  const RankPlacement& placement =
      placement_.emplace(place_ranks(runtime.machine(), runtime.options(), options.fit.split));
  if (runtime.machine().gpu) device_id_ = bus_ids_of(placement);
}

void Deployment::plan(std::shared_ptr<const Model> model) {
  Surroundings around = runtime_.surroundings(model->spec().vocabulary_size);
  if (turns_ != nullptr) around.spare_share = turns_->spare_share;
  fit_ = fit_on(runtime_.machine(), around, placement_ ? &*placement_ : nullptr, std::move(model),
                options_);
  if (!fit_.plan.fits) throw Error(ErrorKind::kDoesNotFit, fit_.plan.refusal);
}

void Deployment::start(const std::shared_ptr<const Model>& model,
                       std::unique_ptr<Safetensors> checkpoint, const std::filesystem::path& folder,
                       const Config& config, const Claim& host_claim) {
  if (placement_) {
    checkpoint.reset();
    return start_ranks(model, folder, config, host_claim);
  }
  const std::shared_ptr<Device> device = runtime_.share_device();
  plan(model);
  announce(fit_.plan);
  auto residency = std::make_unique<LocalResidency>(runtime_, *fit_.model, std::move(checkpoint),
                                                    fit_.budget, host_claim);
  device_claim_ = &residency->claim();
  if (turns_ == nullptr) residency->wake(options_.source.is_cancelled);
  residencies_.push_back(std::move(residency));
}

void Deployment::start_ranks(const std::shared_ptr<const Model>& model,
                             const std::filesystem::path& folder, const Config& config,
                             const Claim& host_claim) {
  PLIMSOLL_CHECK(placement_.has_value());
  const Split& split = options_.fit.split;
  log_info("Starting {} ranks. The figures that follow are the fullest one's.", split.all_ranks());
  std::vector<ranks::RankResidency*> replicas;
  for (int index = 0; index < split.replicas; ++index) {
    auto replica = std::make_unique<ranks::RankResidency>(runtime_, options_, *placement_, index,
                                                          ranks::ModelFiles{folder, config});
    replicas.push_back(replica.get());
    residencies_.push_back(std::move(replica));
  }
  std::vector<std::vector<Surroundings>> measured(replicas.size());
  side_by_side(replicas.size(), options_.source.is_cancelled,
               [&](size_t index, const Cancelled& is_cancelled) {
                 measured[index] = replicas[index]->start(is_cancelled);
               });
  for (const std::vector<Surroundings>& replica : measured) {
    for (const Surroundings& rank : replica) tighten(placement_->around, rank);
  }
  plan(model);
  announce(fit_.plan);
  for (ranks::RankResidency* const replica : replicas) replica->adopt(fit_, host_claim);
  trim_heap();
  side_by_side(
      replicas.size(), options_.source.is_cancelled,
      [&](size_t index, const Cancelled& is_cancelled) { replicas[index]->wake(is_cancelled); });
}

}  // namespace plimsoll
