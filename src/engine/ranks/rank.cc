#include "engine/ranks/rank.h"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <thread>

#include "base/refusals.h"
#include "engine/local_residency.h"
#include "engine/machine.h"
#include "engine/ranks/rank_process.h"
#include "memory/host_memory.h"
#include "runner/checkpoint_check.h"

namespace plimsoll::ranks {
namespace {

// Tells the leader what happens, and that the rank lives. It lasts until the process ends.
class Reporter {
 public:
  explicit Reporter(const Link& link) : link_(link) {
    std::thread([this] {
      for (;; std::this_thread::sleep_for(kPulseTime)) send_pools();
    }).detach();
  }

  void watch(const Runtime& runtime) { runtime_ = &runtime; }

  template <typename News>
  void send(Kind kind, const News& news) {
    const std::lock_guard lock(mutex_);
    try {
      link_.send(message_.set(kind, news).bytes());
    } catch (const BrokenLink&) {
      std::_Exit(1);
    }
  }

  void send_pools() {
    const std::lock_guard lock(mutex_);  // or an older report could follow a newer
    const Runtime* const runtime = runtime_;
    send(Kind::kPools, runtime != nullptr ? runtime->pools() : std::vector<PoolReport>());
  }

 private:
  const Link& link_;
  std::atomic<const Runtime*> runtime_ = nullptr;
  std::recursive_mutex mutex_;
  Message message_;
};

class Rank {
 public:
  Rank(const Link& link, Reporter& reporter, const Start& start)
      : link_(link),
        reporter_(reporter),
        shard_(start.shard),
        shares_gpu_(start.shares_gpu),
        runtime_(start.runtime, Runtime::Role::kRank),
        host_claim_(runtime_.host_ledger().open_claim()) {
    reporter.watch(runtime_);
  }

  [[noreturn]] void serve() {
    // A step that ends, or an order that comes, is seen within this.
    constexpr std::chrono::microseconds kLookTime{50};
    constexpr std::chrono::hours kUntilNextOrder{1};
    device_ = runtime_.share_device();
    const bool hosts_meeting = shard_.rank == 0 && has_company();
    answer(hosts_meeting ? runtime_.open_meeting(shard_.split) : std::string());
    const int most_steps = device_->sizing().traits().steps_in_flight;
    while (true) {
      if (steps_in_flight_ == most_steps ||
          (steps_in_flight_ > 0 && residency_->has_finished_step())) {
        finish_step();
      } else if (link_.has_news_within(steps_in_flight_ > 0 ? kLookTime : kUntilNextOrder)) {
        obey(link_.receive(order_));
      }
    }
  }

 private:
  bool has_company() const { return shard_.split.replica_ranks() > 1; }

  void obey(Kind kind) {
    switch (kind) {
      case Kind::kJoin:
        if (has_company()) runtime_.join(shard_, order_.as<std::string>(), shares_gpu_);
        return answer(runtime_.surroundings(0));
      case Kind::kLoad:
        load(order_.as<Load>());
        return answer(Nothing());
      case Kind::kApply:
        return answer(apply(order_.as<MemoryChange>()));
      case Kind::kStep:
        return launch();
      case Kind::kTakeEagerly:
        residency_->take_eagerly();
        return answer(Nothing());
      case Kind::kKeep:
        residency_->keep_what_is_mapped();
        return answer(Nothing());
      case Kind::kMeasure:
        return answer(residency_->measure_limits());
      default:
        fail(ErrorKind::kInternal, "it got an order of the unknown kind {}",
             static_cast<int>(kind));
    }
  }

  template <typename Answer>
  void answer(const Answer& body) {
    report_spare_bytes();
    reporter_.send_pools();
    reporter_.send(Kind::kAnswer, body);
  }

  void report_spare_bytes() {
    if (!residency_) return;
    const int64_t bytes =
        residency_->available_bytes() - residency_->shape().unmapped_bytes(mapped_);
    if (std::exchange(spare_bytes_, bytes) != bytes) reporter_.send(Kind::kSpare, bytes);
  }

  void load(const Load& order) {
    const Config config = Config::parse(order.config, order.folder + "/config.json");
    auto checkpoint = std::make_unique<Safetensors>(order.folder);
    const std::shared_ptr<const Model> whole =
        match_checkpoint(make_model(config), config, *checkpoint);
    model_ = with_spec(whole, arrange(whole->spec(), order.arrangement, device_->sizing(), shard_));
    residency_ = std::make_unique<LocalResidency>(runtime_, *model_, std::move(checkpoint),
                                                  order.budget, host_claim_);
    residency_->wake([this, next = std::chrono::steady_clock::now()]() mutable {
      if (const auto now = std::chrono::steady_clock::now(); now >= next) {
        next = now + kPulseTime;
        reporter_.send(Kind::kProgress, Nothing());
      }
      return false;
    });
    if (!host_claim_.try_set_floor(order.budget.host_floor_bytes)) {
      fail(ErrorKind::kDoesNotFit,
           "the model does not fit after all: libraries took more of the host's memory than was "
           "planned\n  raise the host's limit a little, or lower --max-model-len");
    }
    trim_heap();
  }

  // The leader counts tiers and a store that this rank may have no use for.
  MappingReport apply(MemoryChange change) {
    const RunnerShape& shape = residency_->shape();
    const auto all_tiers = static_cast<int32_t>(shape.scratch_tiers.size());
    if (change.scratch_tiers > 0) {
      change.scratch_tiers =
          std::clamp(change.scratch_tiers.value_or(0), mapped_.scratch_tiers, all_tiers);
    }
    if (change.scratch_tiers == 0) trim_heap();
    MappingReport report = mapped_ = residency_->apply(change);
    if (report.scratch_tiers == all_tiers)
      report.scratch_tiers = std::numeric_limits<int32_t>::max();
    report.has_image_store |= !shape.images;
    return report;
  }

  void launch() {
    order_.read_into(step_);
    int64_t pixel_bytes = 0;
    for (const TowerPiece& piece : step_.tower.pieces) {
      if (piece.pixels != nullptr && shard_.is_first_stage()) pixel_bytes += rgb_bytes(piece.size);
    }
    Reservation charge;
    std::optional<HostBuffer> pixels;
    if (pixel_bytes > 0) {
      charge = host_claim_.reserve(Account::kImages, HostBuffer::bytes_for(pixel_bytes));
      link_.receive(pixels.emplace(pixel_bytes).as<std::byte>());
      const uint8_t* next = pixels->as<uint8_t>().data();
      for (TowerPiece& piece : step_.tower.pieces) {
        if (piece.pixels != nullptr)
          piece.pixels = std::exchange(next, next + rgb_bytes(piece.size));
      }
    }
    residency_->launch(step_);
    ++steps_in_flight_;
  }

  void finish_step() {
    residency_->wait(results_);
    --steps_in_flight_;
    if (shard_.rank + 1 < shard_.split.replica_ranks()) results_.clear();
    report_spare_bytes();
    reporter_.send(Kind::kResults, results_);
  }

  const Link& link_;
  Reporter& reporter_;
  const Shard shard_;
  const bool shares_gpu_;
  Runtime runtime_;
  Claim host_claim_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<LocalResidency> residency_;
  MappingReport mapped_;
  std::optional<int64_t> spare_bytes_;
  Body order_;
  Step step_;
  std::vector<PickResult> results_;
  int steps_in_flight_ = 0;
};

bool has_link() {
  struct stat status{};
  return ::fstat(kRankDescriptor, &status) == 0 && S_ISSOCK(status.st_mode);
}

}  // namespace

void serve_if_rank(std::span<const std::string> arguments) {
  if (arguments.size() != 4 || arguments[0] != kRankCommand || !has_link()) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (std::to_string(::getppid()) != arguments[2]) std::_Exit(1);  // it has gone already
  ::prctl(PR_SET_NAME, "plimsoll-rank");

  // Nothing is ever destroyed: that could wait for a collective whose other ranks have gone.
  const Link link(kRankDescriptor);
  Reporter reporter(link);
  std::optional<Rank> rank;
  try {
    if (arguments[3] != PLIMSOLL_VERSION) {
      fail_input("Plimsoll was replaced by version {} while it ran; start it again",
                 PLIMSOLL_VERSION);
    }
    Body order;
    link.receive(order);
    const auto start = order.as<Start>();
    // NCCL refuses two ranks on one GPU unless it takes them for two machines.
    if (start.shares_gpu_in_replica)
      ::setenv("NCCL_HOSTID", fmt::format("rank{}", start.shard.rank).c_str(), 1);
    rank.emplace(link, reporter, start).serve();
  } catch (const Error& error) {
    reporter.send(Kind::kFailure, Failure{error.kind(), error.what()});
  } catch (const std::exception& error) {
    reporter.send(Kind::kFailure, Failure{ErrorKind::kInternal, cause_of(error)});
  }
  std::_Exit(1);
}

}  // namespace plimsoll::ranks
