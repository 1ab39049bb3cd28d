#include "engine/pipelines/gpu_lanes.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/refusals.h"
#include "memory/region.h"

namespace plimsoll {
namespace {

using Clock = Call::Clock;

constexpr int64_t kAddressBytes = 16 * kGiB;
// How often a closed lane looks for work, and how long it keeps away after finding no room.
constexpr auto kLookTime = std::chrono::milliseconds(50);
constexpr auto kCrowdedTime = std::chrono::seconds(1);

// All that a lane holds while it is open. The decoder ends before the memory that it may touch.
struct OpenLane {
  explicit OpenLane(const LaneGround& ground)
      : host_charge(ground.host_claim.reserve(Account::kStaging, PictureDecoder::kHostBytes)),
        slots_charge(ground.device_claim.reserve(Account::kImages, 0)),
        scratch(ground.device->mapper(), ground.device_claim, Account::kScratch, kAddressBytes),
        staging(ground.device->host_mapper(), ground.host_claim, Account::kStaging, kAddressBytes),
        decoder(ground.device->open_picture_decoder()) {}

  Reservation host_charge;
  Reservation slots_charge;
  Region scratch;
  Region staging;
  SlotMemory slots;  // none until the first picture
  std::unique_ptr<PictureDecoder> decoder;
};

}  // namespace

class GpuLanes::Lane {
 public:
  Lane(GpuLanes& lanes, int index)
      : lanes_(lanes),
        ground_(lanes.ground_),
        index_(index),
        context_charge_(ground_.context_charges[index]) {}

  void open() {
    if (context_charge_.bytes() == 0) {
      context_charge_ =
          ground_.device_claim.reserve(Account::kKernels, PictureDecoder::kDeviceBytes);
    }
    open_ = std::make_unique<OpenLane>(ground_);
    width_ = open_->decoder->width();
    used_at_ = Clock::now();
    releases_ = lanes_.releases_;
    offer_slots(width_);
    const std::lock_guard lock(lanes_.growth_mutex_);
    ++lanes_.open_lane_count_;
  }

  void work() {
    while (!lanes_.is_stopping_ && !lanes_.has_failed_) {
      SampleQueue::GpuTurn turn =
          ground_.queue.take_for_gpu(offered_slots_, Clock::now() + kLookTime);
      const int64_t demand = index_ == 0 ? turn.arrivals : turn.overflows;
      const bool is_wanted =
          std::exchange(demand_, demand).value_or(index_ == 0 ? 0 : demand) != demand;
      try {
        const BusyClock::Running running(clock_);
        if (!turn.samples.empty()) {
          run(turn.samples);
        }
        // Samples that it cannot take do not keep it open.
        if (open_ && is_idle(turn.samples.empty())) {
          close();
        } else if (!open_ && is_wanted && Clock::now() >= crowded_until_) {
          open_if_there_is_room();
        }
      } catch (const std::exception& error) {
        if (!lanes_.has_failed_.exchange(true)) {
          log_warning("the GPU's JPEG decoder has failed, so the CPU takes over: {}",
                      cause_of(error));
        }
      }
      for (Sample& sample : turn.samples) {
        if (sample.call) ground_.queue.push_for_cpu(std::move(sample));
      }
    }
    close();
  }

  double busy_seconds() const { return clock_.seconds(); }

 private:
  bool is_idle(bool has_no_work) const {
    return (has_no_work && releases_ != lanes_.releases_) ||
           (ground_.idle_time && Clock::now() - used_at_ >= std::max<std::chrono::duration<double>>(
                                                                *ground_.idle_time, kLookTime));
  }

  void offer_slots(int count) {
    ground_.queue.add_gpu_slots(count - std::exchange(offered_slots_, count));
  }

  void close() {
    if (!open_) return;
    offer_slots(0);
    open_.reset();
    const std::lock_guard lock(lanes_.growth_mutex_);
    if (--lanes_.open_lane_count_ == 0) lanes_.largest_ = {};
  }

  // Of the room that all lanes have, the first takes its slots first. With growth_mutex_ held.
  int share_of_slots(const SlotNeed& each) const {
    const Claim& claim = ground_.device_claim;
    const int64_t room_bytes = claim.used_bytes() + claim.available_bytes() -
                               kLaneCount * (PictureDecoder::kDeviceBytes + kMappingBytes);
    const Claim& host = ground_.host_claim;
    const int64_t host_bytes =
        host.used_bytes() + host.available_bytes() -
        (index_ + 1) * (PictureDecoder::kHostBytes + each.file_bytes + kMappingBytes);
    const int64_t slots = std::min(room_bytes / each.device_bytes(),
                                   host_bytes / std::max<int64_t>(each.staging_bytes, 1));
    const int width = lanes_.lanes_[0]->width_;
    return static_cast<int>(std::clamp<int64_t>(slots - int64_t{index_} * width, 0, width));
  }

  void open_if_there_is_room() {
    crowded_until_ = Clock::now() + kCrowdedTime;
    if (index_ > 0) {
      const std::lock_guard lock(lanes_.growth_mutex_);
      if (share_of_slots(lanes_.largest_) == 0) return;
    }
    try {
      open();
      crowded_until_ = {};
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      crowded_until_ = Clock::now() + kCrowdedTime;  // the failure may have taken that long itself
      log_debug("a JPEG decoder stays closed: {}", error.what());
    }
  }

  // Takes the samples that it has finished out of `samples`.
  void run(std::vector<Sample>& samples) {
    std::unique_lock growing(lanes_.growth_mutex_);
    std::vector<Sample*> taken;
    const SlotNeed before = open_->slots.each;
    bool is_over_share = false;
    for (Sample& sample : samples) {
      const SlotNeed need = sample.plan().gpu_need.value_or(SlotNeed{});
      if (sample.call->has_ended() || !try_cover(need, is_over_share)) continue;
      if (std::ssize(taken) < open_->slots.count) taken.push_back(&sample);
    }
    // The first lane has met a larger picture, and needs this one's room.
    is_over_share |= index_ > 0 && lanes_.largest_ != open_->slots.each &&
                     share_of_slots(lanes_.largest_) < open_->slots.count;
    const bool has_grown = open_->slots.each != before;
    if (!has_grown) growing.unlock();
    decode(taken);
    if (has_grown) {
      const int64_t uncharged_bytes = std::max<int64_t>(ground_.uncharged_bytes(), 0);
      open_->slots_charge.correct(open_->slots_charge.bytes() + uncharged_bytes);
      growing.unlock();
    }
    if (is_over_share) {
      offer_slots(0);
      // The driver frees a slot only with its decoder. largest_ stays, and sizes the next one.
      open_.reset();
      growing.lock();
      --lanes_.open_lane_count_;
    }
  }

  bool try_cover(const SlotNeed& need, bool& is_over_share) {
    SlotMemory& slots = open_->slots;
    const SlotNeed each = slots.each.covering(need);
    if (each == slots.each) return true;
    SlotNeed largest = lanes_.largest_.covering(need);
    // The room may have shrunk since pictures that have long gone.
    if (index_ == 0 && slots.count == 0 && share_of_slots(largest) == 0) largest = need;
    const int share = share_of_slots(largest);
    // A picture that is too large even for one slot must not cost the others theirs.
    if (share == 0 && index_ == 0) return false;
    lanes_.largest_ = largest;
    const int count = slots.count > 0 ? slots.count : share;
    if (share < count || count == 0) {
      is_over_share = true;
      return false;
    }
    if (!try_grow(count, each)) return false;
    slots = {count, each, open_->scratch.base(), open_->staging.base()};
    offer_slots(count);
    return true;
  }

  // All or nothing.
  bool try_grow(int count, const SlotNeed& each) {
    OpenLane& lane = *open_;
    const int64_t slots_bytes = lane.slots_charge.bytes();
    const int64_t host_bytes = lane.host_charge.bytes();
    const int64_t scratch_bytes = lane.scratch.mapped_bytes();
    if (lane.slots_charge.try_resize(std::max(count * each.foreign_bytes(), slots_bytes)) &&
        lane.host_charge.try_resize(PictureDecoder::kHostBytes + each.file_bytes) &&
        lane.scratch.grow_to(count * each.scratch_bytes) == MapResult::kMapped &&
        lane.staging.grow_to(count * each.staging_bytes) == MapResult::kMapped) {
      return true;
    }
    lane.scratch.unmap_from(scratch_bytes);
    lane.host_charge.correct(host_bytes);
    lane.slots_charge.correct(slots_bytes);
    return false;
  }

  void decode(const std::vector<Sample*>& samples) {
    std::vector<DevicePicture> pictures;
    pictures.reserve(samples.size());
    for (const Sample* const sample : samples) {
      const SamplePlan& plan = sample->plan();
      const FusedSample& fused = *plan.recipe->fused();
      pictures.push_back(
          {fused.file, sample->call->pipeline().constants(), fused.passes, plan.outputs});
    }
    if (pictures.empty()) return;
    used_at_ = Clock::now();
    open_->decoder->run(pictures, open_->slots);
    for (size_t index = 0; index < pictures.size(); ++index) {
      if (!pictures[index].is_done) continue;
      ++ground_.sample_count;
      std::exchange(*samples[index], {}).finish();
    }
  }

  GpuLanes& lanes_;
  const LaneGround& ground_;
  const int index_;
  Reservation& context_charge_;
  std::unique_ptr<OpenLane> open_;
  std::atomic<int> width_ = 0;
  int offered_slots_ = 0;
  std::optional<int64_t> demand_;
  int64_t releases_ = 0;
  Clock::time_point used_at_;
  Clock::time_point crowded_until_;
  BusyClock clock_;
};

GpuLanes::GpuLanes(LaneGround ground, bool should_probe) : ground_(std::move(ground)) {
  for (int index = 0; index < kLaneCount; ++index) {
    lanes_[index] = std::make_unique<Lane>(*this, index);
  }
  if (should_probe) lanes_[0]->open();
  try {
    for (const std::unique_ptr<Lane>& lane : lanes_) {
      threads_.emplace_back([&lane] { lane->work(); });
    }
  } catch (...) {
    is_stopping_ = true;  // or the threads that have started could not be joined
    ground_.queue.interrupt_gpu();
    throw;
  }
}

GpuLanes::~GpuLanes() {
  is_stopping_ = true;
  ground_.queue.interrupt_gpu();
}

void GpuLanes::release() {
  ++releases_;
  ground_.queue.interrupt_gpu();
}

double GpuLanes::longest_busy_seconds() const {
  double seconds = 0;
  for (const std::unique_ptr<Lane>& lane : lanes_)
    seconds = std::max(seconds, lane->busy_seconds());
  return seconds;
}

}  // namespace plimsoll
