// What other threads can tell the step loop to do, and how it sleeps and wakes.

#include <algorithm>
#include <span>
#include <utility>

#include "base/refusals.h"
#include "engine/mask_maker.h"
#include "engine/step_loop.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

// Long enough for whoever asked, a starting engine or a refused client, to come for the memory.
constexpr std::chrono::seconds kKeepClearAfterGivingBack{10};

}  // namespace

void StepLoop::command(Answer answer, std::function<void(Answer&)> action,
                       std::optional<bool> is_told_to_sleep) {
  inbox_->post([&] {
    if (inbox_->closed_because) answer->fail(*inbox_->closed_because);
    inbox_->is_told_to_sleep = is_told_to_sleep.value_or(inbox_->is_told_to_sleep);
    return Inbox::Command(
        [this, action = std::move(action), completion = std::move(answer)]() mutable {
          try {
            action(completion);
          } catch (const std::exception& error) {
            if (completion) completion->fail(as_error(error));
            throw;
          }
          publish();  // so that whoever waited sees the new state
          if (completion) completion->succeed();
        });
  });
}

void StepLoop::sleep(Unfinished unfinished, Answer answer) {
  command(
      std::move(answer),
      [=, this](auto& completion) { halt(Order::kSleep, unfinished, completion); }, true);
}

void StepLoop::pause(Unfinished unfinished, Answer answer) {
  command(std::move(answer),
          [=, this](auto& completion) { halt(Order::kPause, unfinished, completion); });
}

void StepLoop::wake_up(Answer answer) {
  command(
      std::move(answer),
      [this](auto& completion) {
        cancel_halting();
        try {
          // One that takes turns wakes for its next request.
          if (!residency_.is_awake() && seat_ == nullptr) wake();
          resume();
        } catch (const Error& error) {
          publish();
          completion->fail(
              Error(ErrorKind::kUnavailable, error.what() + runtime_.describe_holders()));
        }
      },
      false);
}

void StepLoop::finish_held_requests(Answer answer) {
  command(std::move(answer), [this](auto&) {
    if (order_ == Order::kSleep && jobs_.empty()) return;
    cancel_halting();
    resume();
  });
}

void StepLoop::reset_prefix_cache(Answer answer) {
  command(std::move(answer), [this](auto&) {
    drain();
    scheduler_.forget_prefixes();
  });
}

void StepLoop::give_back(Answer answer) {
  command(std::move(answer), [this](auto&) {
    if (!residency_.is_awake() || options_.reserve) return;
    change_memory(scheduler_.give_back());
    if (traits_.is_host) mask_maker_.drop_caches();
    trim_heap();
    no_reuse_until_ = Clock::now() + kKeepClearAfterGivingBack;
  });
}

void StepLoop::measure_hardware(HardwareLimits& limits, Answer answer) {
  command(std::move(answer), [this, &limits](auto& completion) {
    drain();
    try {
      if (!residency_.is_awake()) fail(ErrorKind::kUnavailable, "the engine is asleep");
      limits = residency_.measure_limits();
    } catch (const Error& error) {
      completion->fail(error);
    }
  });
}

void StepLoop::halt(Order order, Unfinished unfinished, Answer& completion) {
  if (halting_) halting_->fail(Error(ErrorKind::kUnavailable, "a later sleep or pause took over"));
  halting_ = std::move(completion);
  order_ = std::max(order_, order);  // pausing does not wake
  if (unfinished == Unfinished::kAbort) {
    jobs_.fail_all(Error(ErrorKind::kUnavailable,
                         order == Order::kSleep
                             ? "the request was aborted, because the engine was put to sleep"
                             : "the request was aborted, because the engine was paused"),
                   RequestEnd::kAbort);
  }
  if (unfinished != Unfinished::kWait) {
    finish_halting();
  } else if (order == Order::kSleep) {
    jobs_.start_held();  // those that a pause held back were accepted too
  }
}

void StepLoop::finish_halting() {
  drain();
  if (order_ == Order::kSleep && residency_.is_awake()) fall_asleep();
  const Answer completion = std::move(halting_);
  publish();
  completion->succeed();
}

void StepLoop::cancel_halting() {
  if (halting_) halting_->fail(Error(ErrorKind::kUnavailable, "the engine was woken first"));
  halting_.reset();
}

void StepLoop::resume() {
  order_ = Order::kRun;
  starved_since_.reset();
  last_work_ = Clock::now();
  if (starts_new_jobs()) jobs_.start_held();
}

void StepLoop::fall_asleep() {
  watchdog_.begin(Watchdog::Work::kFallingAsleep);
  // Destroying the runner unmaps all that the step would, and waits for the device first.
  scheduler_.suspend();
  scheduler_.record_mapping({});
  results_ = std::vector<PickResult>();
  mask_maker_.drop_caches();
  residency_.sleep();
  mapped_ = {};
  if (seat_ != nullptr) seat_->leave();
}

void StepLoop::wake() {
  state_ = EngineState::kLoading;
  watchdog_.begin(Watchdog::Work::kWaking);
  // Loading asks this after each piece, so a slow disk is no stall.
  residency_.wake([this] {
    watchdog_.begin(Watchdog::Work::kWaking);
    return is_stopping_.load();
  });
  try {
    take_reserve();
  } catch (const Error&) {
    fall_asleep();
    throw;
  }
  last_work_ = Clock::now();
}

void StepLoop::take_reserve() {
  if (!options_.reserve) return;
  residency_.take_eagerly();
  const MappingReport report =
      change_memory(scheduler_.take_all(residency_.available_bytes()), Pace::kInPieces);
  if (report.was_out_of_memory) {
    fail(ErrorKind::kUnavailable, "--reserve cannot take the whole limit on {}; lower the limit",
         traits_.name);
  }
  residency_.keep_what_is_mapped();  // it never comes back, so requests must not count on it
}

// Filling a large limit can outlast --stall-timeout, which bounds the wait for a rank too.
MappingReport StepLoop::apply_in_pieces(MemoryChange change) {
  constexpr size_t kPieceSlabs = 8;
  const std::vector<SlabId> slabs = std::exchange(change.map, {});
  MappingReport report = residency_.apply(change);
  for (std::span<const SlabId> rest = slabs; !rest.empty();) {
    watchdog_.begin(Watchdog::Work::kWaking);
    const std::span<const SlabId> piece = rest.first(std::min(rest.size(), kPieceSlabs));
    const MappingReport more = residency_.apply({.map = {piece.begin(), piece.end()}});
    report.mapped_slabs += more.mapped_slabs;
    report.was_refused |= more.was_refused;
    report.was_out_of_memory |= more.was_out_of_memory;
    if (more.was_refused) break;
    rest = rest.subspan(piece.size());
  }
  return report;
}

}  // namespace plimsoll
