#include "engine/local_residency.h"

#include "base/stage_timer.h"
#include "engine/machine.h"
#include "memory/host_memory.h"

namespace plimsoll {

LocalResidency::LocalResidency(Runtime& runtime, const Model& model,
                               std::unique_ptr<Safetensors> checkpoint, Budget budget,
                               const Claim& host_claim)
    : runtime_(runtime),
      model_(model),
      checkpoint_(std::move(checkpoint)),
      budget_(std::move(budget)),
      host_claim_(host_claim),
      claim_(runtime.device_ledger().open_claim()) {}

void LocalResidency::wake(const std::function<bool()>& is_cancelled) {
  try {
    // One that loads as it starts has asked and planned just now.
    if (has_woken_before_ || runtime_.has_several_tenants()) make_room();
    build(is_cancelled);
    has_woken_before_ = true;
  } catch (...) {
    sleep();
    throw;
  }
}

void LocalResidency::sleep() {
  runner_.reset();
  device_.reset();
  // A promise holds no memory, and another tenant would fill the room that waking needs.
  if (!runtime_.has_several_tenants()) PLIMSOLL_CHECK(claim_.try_set_floor(0));
  trim_heap();
}

void LocalResidency::keep_what_is_mapped() {
  PLIMSOLL_CHECK(claim_.try_set_floor(claim_.used_bytes()));
}

void LocalResidency::make_room() const {
  const Machine& machine = runtime_.machine();
  const DeviceTraits& traits = machine.sizing->traits();
  const int64_t needed_bytes = runtime_.has_open_device()
                                   ? budget_.device_floor_bytes
                                   : std::max(budget_.device_floor_bytes + traits.context_bytes,
                                              traits.context_opening_bytes);
  const HostProbe host;
  // Pinning more than is free would not fail, but have the kernel end some process.
  if (const int64_t host_bytes = host.free_bytes(); host_bytes < budget_.pinned_bytes) {
    fail(ErrorKind::kUnavailable, "waking needs {} of the host's memory, but only {} is free",
         format_byte_size(budget_.pinned_bytes), format_byte_size(host_bytes));
  }
  require_free(machine.gpu ? static_cast<const UsageProbe&>(*machine.gpu) : host, needed_bytes,
               machine.device_id(), traits.name);
}

void LocalResidency::build(const std::function<bool()>& is_cancelled) {
  StageTimer timer;
  device_ = runtime_.share_device();
  timer.finished("opening the device");
  const auto start_runner = [&] {
    runner_ = std::make_unique<Runner>(*device_, model_, budget_.shape,
                                       RunnerClaims{claim_, host_claim_});
    runner_->warm_up();
  };
  // Libraries load once. What they take again after a sleep is what they gave back for it.
  // The CPU has none, and there another model's growth would be mistaken for them.
  const bool is_measured =
      has_woken_before_ || (device_->sizing().traits().is_host && runtime_.has_several_tenants());
  is_measured ? start_runner()
              : runtime_.measure_program_around(start_runner, budget_.pinned_bytes);
  timer.finished("warming up");
  runner_->load(*checkpoint_, is_cancelled);
  timer.finished("reading the weights");

  // Foreign bytes beyond their allowance are charged already, and come on top of the floor.
  const int64_t floor_bytes = budget_.device_floor_bytes + runner_->unplanned_bytes();
  // In its turn it has the planned floor already, and other models make way for the rest.
  const bool will_have_room = claim_.floor_bytes() > 0 && floor_bytes <= claim_.ceiling_bytes();
  if (!claim_.try_set_floor(floor_bytes) && !will_have_room) {
    fail(ErrorKind::kDoesNotFit,
         "the model does not fit after all: the driver took {} more than was planned for it\n"
         "  raise --memory-limit by that much, or lower --max-model-len",
         format_byte_size(runner_->unplanned_bytes()));
  }
}

}  // namespace plimsoll
