#include "engine/ranks/rank_residency.h"

#include <algorithm>
#include <map>

#include "engine/neighbours/neighbours.h"
#include "memory/host_memory.h"

namespace plimsoll::ranks {
namespace {

// Starting takes long whatever a step does: NCCL alone may need a minute on eight GPUs.
constexpr double kLeastStartingSeconds = 300;

bool has_two_on_one_gpu(std::span<const RuntimeOptions> processes) {
  return std::ranges::any_of(processes, [&](const RuntimeOptions& process) {
    return !process.gpu_indices.empty() &&
           std::ranges::count(processes, process.gpu_indices, &RuntimeOptions::gpu_indices) > 1;
  });
}

}  // namespace

RankResidency::RankResidency(Runtime& runtime, const EngineOptions& options,
                             const RankPlacement& placement, int replica, const ModelFiles& files)
    : options_(options),
      placement_(placement),
      split_(options.fit.split),
      first_number_(replica * split_.replica_ranks()),
      loads_(split_.replica_ranks(),
             {std::filesystem::absolute(files.folder).string(), files.config.text()}),
      listing_(runtime.add_pools([this] {
        const std::lock_guard lock(mutex_);
        return crew_ ? crew_->pools() : std::vector<PoolReport>();
      })) {}

std::vector<Surroundings> RankResidency::start(const std::function<bool()>& is_cancelled) {
  const auto devices = placement_.devices.begin() + first_number_;
  const auto sound_alarm = [this] {
    const std::lock_guard lock(mutex_);
    if (alarm_) alarm_();
  };
  auto crew = std::make_unique<Crew>(Crew::Terms{options_.model,
                                                 {devices, devices + split_.replica_ranks()},
                                                 first_number_,
                                                 options_.stall_seconds,
                                                 sound_alarm});
  for (int rank = 0; rank < crew->size(); ++rank) {
    const Start order{
        processes()[rank], {split_, rank}, placement_.shares_gpus, has_two_on_one_gpu(processes())};
    crew->send(rank, message_.set(Kind::kStart, order).bytes());
  }
  const Crew::Patience patience{"starting", starting_seconds(), is_cancelled};
  const auto meeting = crew->await(Kind::kAnswer, patience).front().as<std::string>();
  crew->send_to_all(message_.set(Kind::kJoin, meeting));
  std::vector<Surroundings> measured;
  for (const Body& body : crew->await(Kind::kAnswer, patience)) {
    measured.push_back(body.as<Surroundings>());
  }
  const std::lock_guard lock(mutex_);
  crew_ = std::move(crew);
  return measured;
}

void RankResidency::adopt(const Fit& fit, const Claim& host_claim) {
  shape_ = fit.budget.shape;
  steering_ = host_claim.reserve(Account::kStaging, fit.steering_bytes);
  for (size_t rank = 0; rank < loads_.size(); ++rank) {
    loads_[rank].arrangement = fit.arrangement;
    loads_[rank].budget = fit.rank_budgets[rank];
  }
}

std::span<const RuntimeOptions> RankResidency::processes() const {
  return std::span(placement_.processes).subspan(first_number_, split_.replica_ranks());
}

double RankResidency::starting_seconds() const {
  return std::max(options_.stall_seconds, kLeastStartingSeconds);
}

// For all ranks together, since each would find the same memory free.
void RankResidency::make_room() const {
  const Surroundings& around = placement_.around;
  const bool is_on_cpu = placement_.sizing->traits().is_host;
  int64_t host_bytes = 0;
  std::map<int, int64_t> gpu_bytes;
  for (size_t rank = 0; rank < loads_.size(); ++rank) {
    const Budget& budget = loads_[rank].budget;
    host_bytes += budget.host_floor_bytes;
    (is_on_cpu ? host_bytes : gpu_bytes[processes()[rank].gpu_indices.front()]) +=
        budget.device_floor_bytes + around.context_bytes + around.collectives_bytes;
  }
  require_free(HostProbe(), host_bytes, kCpuDeviceId, "the host");
  for (const auto& [index, bytes] : gpu_bytes) {
    const GpuSearch search = find_gpu(index);
    if (search.gpu)
      require_free(*search.gpu, bytes, search.gpu->card().bus_id, fmt::format("GPU {}", index));
  }
}

void RankResidency::wake(const std::function<bool()>& is_cancelled) {
  try {
    if (!crew_) {
      make_room();
      start(is_cancelled);
    }
    for (int rank = 0; rank < crew_->size(); ++rank) {
      crew_->send(rank, message_.set(Kind::kLoad, loads_[rank]).bytes());
    }
    crew_->await(Kind::kAnswer, {"loading any more", starting_seconds(), is_cancelled});
    is_awake_ = true;
  } catch (...) {
    sleep();
    throw;
  }
}

void RankResidency::sleep() {
  is_awake_ = false;
  mapped_ = {};
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Crew> crew = std::move(crew_);
  lock.unlock();  // a listener may be sounding the alarm
}

void RankResidency::check() const {
  if (is_awake_) crew_->check();
}

void RankResidency::set_alarm(const std::function<void()>& alarm) {
  const std::lock_guard lock(mutex_);
  alarm_ = alarm;
}

// The scheduler keeps room for the largest scratch and for the store, which only some ranks need.
int64_t RankResidency::available_bytes() const {
  return crew_->least_spare_bytes() + shape_.unmapped_bytes(mapped_);
}

template <typename Order>
std::vector<Body> RankResidency::ask_all(Kind kind, const Order& order, std::string_view doing) {
  crew_->send_to_all(message_.set(kind, order));
  return crew_->await(Kind::kAnswer, {doing, options_.stall_seconds});
}

// Only what every rank has mapped counts.
MappingReport RankResidency::apply(const MemoryChange& change) {
  MappingReport joint{.scratch_tiers = change.scratch_tiers.value_or(mapped_.scratch_tiers),
                      .mapped_slabs = static_cast<int32_t>(change.map.size()),
                      .has_image_store = shape_.images.has_value() &&
                                         change.has_image_store.value_or(mapped_.has_image_store)};
  std::vector<MappingReport> reports;
  for (const Body& body : ask_all(Kind::kApply, change, "mapping memory")) {
    const MappingReport& report = reports.emplace_back(body.as<MappingReport>());
    joint.scratch_tiers = std::min(joint.scratch_tiers, report.scratch_tiers);
    joint.mapped_slabs = std::min(joint.mapped_slabs, report.mapped_slabs);
    joint.has_image_store &= report.has_image_store;
    joint.was_refused |= report.was_refused;
    joint.was_out_of_memory |= report.was_out_of_memory;
  }
  if (joint.was_refused) undo_excess(change, joint, reports);
  mapped_ = joint;
  return joint;
}

// Further tiers of scratch stay until all scratch goes, since steps may be in flight.
void RankResidency::undo_excess(const MemoryChange& change, const MappingReport& joint,
                                std::span<const MappingReport> reports) {
  for (int rank = 0; rank < crew_->size(); ++rank) {
    MemoryChange undo{.unmap = {change.map.begin() + joint.mapped_slabs,
                                change.map.begin() + reports[rank].mapped_slabs}};
    if (joint.scratch_tiers == 0) undo.scratch_tiers = 0;
    if (!joint.has_image_store) undo.has_image_store = false;
    crew_->send(rank, message_.set(Kind::kApply, undo).bytes());
  }
  crew_->await(Kind::kAnswer, {"unmapping memory", options_.stall_seconds});
}

void RankResidency::launch(const Step& step) {
  message_.set(Kind::kStep, step);
  for (int rank = 0; rank < crew_->size(); ++rank) {
    crew_->send(rank, message_.bytes());
    if (!Shard{split_, rank}.is_first_stage()) continue;
    for (const TowerPiece& piece : step.tower.pieces) {
      if (piece.pixels == nullptr) continue;
      crew_->send(rank, std::as_bytes(std::span(piece.pixels, rgb_bytes(piece.size))));
    }
  }
}

void RankResidency::wait(std::vector<PickResult>& results) {
  crew_->await(Kind::kResults, {"a step", options_.stall_seconds}).back().read_into(results);
}

void RankResidency::take_eagerly() {
  ask_all(Kind::kTakeEagerly, Nothing(), "reserving memory");
}

void RankResidency::keep_what_is_mapped() {
  ask_all(Kind::kKeep, Nothing(), "reserving memory");
}

// A stage's ranks work side by side, and the stages one after another.
HardwareLimits RankResidency::measure_limits() {
  HardwareLimits total;
  for (const Body& body : ask_all(Kind::kMeasure, Nothing(), "timing the hardware")) {
    const auto limits = body.as<HardwareLimits>();
    total.read_bytes_per_second += limits.read_bytes_per_second / split_.stages;
    total.flops += limits.flops / split_.stages;
  }
  return total;
}

}  // namespace plimsoll::ranks
