#include "engine/seat.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace plimsoll {

Seat::Seat(Turns& turns, const Promise& device, std::vector<Promise> host, bool is_on_cpu)
    : turns_(turns),
      is_on_cpu_(is_on_cpu),
      device_claim_(device.claim),
      promises_(std::move(host)),
      need_{device.awake_bytes} {
  for (const Promise& promise : promises_) {
    (is_on_cpu ? need_.device_bytes : need_.host_bytes) +=
        promise.awake_bytes - promise.asleep_bytes;
  }
  promises_.push_back(device);
  const std::lock_guard lock(turns_.mutex);
  number_ = turns_.order.add(need_, device.awake_bytes);
  turns_.alarms.emplace_back();
}

Seat::~Seat() {
  const std::lock_guard lock(turns_.mutex);
  turns_.order.leave(number_);
  turns_.alarms[number_] = nullptr;
}

void Seat::set_alarm(std::function<void()> alarm) {
  const std::lock_guard lock(turns_.mutex);
  turns_.alarms[number_] = std::move(alarm);
}

void Seat::alarm_others() const {
  for (int other = 0; other < std::ssize(turns_.alarms); ++other) {
    if (other != number_ && turns_.alarms[other]) turns_.alarms[other]();
  }
}

void Seat::lower_floors() {
  for (const Promise& promise : promises_) {
    PLIMSOLL_CHECK(promise.claim.try_set_floor(promise.asleep_bytes));
  }
}

Seat::Outcome Seat::try_to_sit() {
  // Long enough for the others to shrink to their floors.
  constexpr std::chrono::seconds kShrinkingTime{3};
  const std::lock_guard lock(turns_.mutex);
  TurnOrder& order = turns_.order;
  if (order.ask(number_)) {
    if (std::ranges::all_of(promises_, [](const Promise& promise) {
          return promise.claim.try_set_floor(promise.awake_bytes);
        })) {
      refused_since_.reset();
      order.seat(number_);
      alarm_others();
      return Outcome::kSeated;
    }
    lower_floors();
    if (!refused_since_) refused_since_ = Clock::now();
    if (Clock::now() - *refused_since_ > kShrinkingTime && !order.make_more_room()) {
      return Outcome::kNoRoom;
    }
  }
  if (order.is_first(number_)) alarm_others();
  return Outcome::kNotYet;
}

void Seat::leave() {
  const std::lock_guard lock(turns_.mutex);
  if (!turns_.order.is_present(number_)) return;
  lower_floors();
  refused_since_.reset();
  was_lacking_ = false;
  turns_.order.leave(number_);
  alarm_others();
}

void Seat::report(bool is_busy, int64_t lacking_bytes) {
  const std::lock_guard lock(turns_.mutex);
  turns_.order.report(number_, is_busy, device_claim_.used_bytes(), lacking_bytes);
  if (!std::exchange(was_lacking_, lacking_bytes > 0) && was_lacking_) alarm_others();
}

int64_t Seat::host_slack_bytes() const {
  const std::lock_guard lock(turns_.mutex);
  const PoolPair slack = turns_.order.slack(number_);
  return is_on_cpu_ ? slack.device_bytes : slack.host_bytes;
}

bool Seat::must_yield() const {
  const std::lock_guard lock(turns_.mutex);
  return turns_.order.must_yield(number_);
}

bool Seat::is_pressed() const {
  const std::lock_guard lock(turns_.mutex);
  return turns_.order.is_pressed(number_);
}

int64_t Seat::headroom_bytes() const {
  const std::lock_guard lock(turns_.mutex);
  return turns_.order.headroom_bytes(number_, device_claim_.available_bytes());
}

}  // namespace plimsoll
