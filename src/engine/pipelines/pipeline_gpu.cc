#include "engine/pipelines/pipeline_gpu.h"

#include <algorithm>

#include "base/log.h"
#include "engine/machine.h"

namespace plimsoll {
namespace {

// What a language model beside the pipelines leaves them: a decoder with a few slots for 4K.
constexpr int64_t kDeviceFloorBytes = 192 * kMiB;
constexpr int64_t kHostFloorBytes = PictureDecoder::kHostBytes + 16 * kMiB;
constexpr auto kRetryTime = std::chrono::seconds(30);

}  // namespace

PipelineGpu::PipelineGpu(Runtime& runtime, PipelineMemory& memory, SampleQueue& queue,
                         std::optional<std::chrono::duration<double>> idle_time)
    : runtime_(runtime),
      memory_(memory),
      queue_(queue),
      idle_time_(idle_time),
      device_claim_(runtime.device_ledger().open_claim()),
      host_claim_(runtime.host_ledger().open_claim()) {}

bool PipelineGpu::try_open() {
  if (!runtime_.machine().gpu) return false;
  if (lanes_) return !lanes_->has_failed();
  if (Call::Clock::now() < retry_at_) return false;
  try {
    open();
    has_warned_ = false;
    return true;
  } catch (const Error& error) {
    const bool is_lasting = error.kind() == ErrorKind::kNotFound;
    retry_at_ = is_lasting ? Call::Clock::time_point::max() : Call::Clock::now() + kRetryTime;
    if (!has_warned_) log_warning("image pipelines run on the CPU, since {}", error.what());
    has_warned_ = true;
    return false;
  }
}

void PipelineGpu::open() {
  std::shared_ptr<Device> device;
  try {
    device = runtime_.share_device();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDoesNotFit) throw;
    const Machine& machine = runtime_.machine();
    fail(ErrorKind::kDoesNotFit, "opening the GPU takes {} for a moment, and {}",
         format_byte_size(machine.sizing->traits().context_opening_bytes),
         machine.device_limit.origin);
  }
  if (device_.expired()) context_charges_ = {};
  device_ = device;
  const LaneGround ground{device, device_claim_, host_claim_, [this] { return uncharged_bytes(); },
                          queue_, sample_count_, idle_time_,  context_charges_};
  auto lanes = std::make_unique<GpuLanes>(ground, !has_opened_);
  memory_.set_pinning_mapper({device, &device->host_mapper()});
  has_opened_ = true;
  const std::lock_guard lock(lanes_mutex_);
  lanes_ = std::move(lanes);
}

void PipelineGpu::close() {
  std::unique_ptr<GpuLanes> lanes;
  {
    const std::lock_guard taking(lanes_mutex_);
    lanes.swap(lanes_);
  }
  if (!lanes) return;
  lanes.reset();
  memory_.set_pinning_mapper(nullptr);
}

void PipelineGpu::keep_room(bool is_needed) {
  if (!runtime_.machine().gpu) return;
  if (device_.expired()) context_charges_ = {};
  const DeviceTraits& traits = runtime_.machine().sizing->traits();
  const bool can_open = traits.context_opening_bytes <= runtime_.machine().device_limit.bytes;
  const bool has_hardware = retry_at_ != Call::Clock::time_point::max() && can_open;
  const auto keep = [&](Claim& claim, int64_t bytes, int64_t context_bytes) {
    if (!is_needed) return PLIMSOLL_CHECK(claim.try_set_floor(0));
    // Without a floor it still works, with whatever room there is.
    const bool is_possible = has_hardware && claim.ceiling_bytes() - context_bytes >= bytes;
    if (!is_possible || claim.try_set_floor(bytes)) return;
    if (Call::Clock::now() - asked_at_ < kRetryTime) return;
    asked_at_ = Call::Clock::now();
    runtime_.ask_to_give_back();
  };
  keep(device_claim_, kDeviceFloorBytes, traits.context_bytes);
  keep(host_claim_, kHostFloorBytes, 0);
}

void PipelineGpu::release_lanes() {
  const std::lock_guard lock(lanes_mutex_);
  if (lanes_) lanes_->release();
}

double PipelineGpu::longest_busy_seconds() const {
  const std::lock_guard lock(lanes_mutex_);
  return lanes_ ? lanes_->longest_busy_seconds() : 0;
}

// Others charge before they take and after they give back, so the larger reading is the safe one.
int64_t PipelineGpu::uncharged_bytes() const {
  const Gpu& gpu = *runtime_.machine().gpu;
  if (!gpu.sees_own_process()) return 0;
  const int64_t before_bytes = runtime_.device_ledger().report().charged_bytes;
  const int64_t measured_bytes = gpu.process_bytes() - runtime_.machine().own_gpu_bytes;
  return measured_bytes - std::max(before_bytes, runtime_.device_ledger().report().charged_bytes);
}

}  // namespace plimsoll
