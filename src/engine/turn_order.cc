#include "engine/turn_order.h"

#include <algorithm>
#include <tuple>

namespace plimsoll {

int TurnOrder::add(PoolPair need, int64_t floor_bytes) {
  members_.push_back({need, floor_bytes});
  return static_cast<int>(members_.size()) - 1;
}

bool TurnOrder::fits_without(int model, const std::vector<int>& absent) const {
  PoolPair total = members_[model].need;
  for (int other = 0; other < std::ssize(members_); ++other) {
    if (!members_[other].is_awake || std::ranges::count(absent, other) > 0) continue;
    total.device_bytes += members_[other].need.device_bytes;
    total.host_bytes += members_[other].need.host_bytes;
  }
  return total.device_bytes <= room_.device_bytes && total.host_bytes <= room_.host_bytes;
}

// Of those that are awake. One that is finishing its work to yield comes before other busy ones.
std::vector<int> TurnOrder::by_dispensability() const {
  std::vector<int> awake;
  for (int model = 0; model < std::ssize(members_); ++model) {
    if (members_[model].is_awake) awake.push_back(model);
  }
  std::ranges::sort(awake, {}, [&](int model) {
    const Member& member = members_[model];
    return std::tuple(member.is_busy, !member.must_yield,
                      member.is_busy ? member.seated_at : member.worked_at);
  });
  return awake;
}

// Nobody is let off before the model has its seat, or two could pass the duty back and forth.
void TurnOrder::choose_yielders(int model) {
  std::vector<int> chosen;
  for (const int other : by_dispensability()) {
    if (!fits_without(model, chosen)) chosen.push_back(other);
  }
  // A large one that had to go anyway may spare smaller ones before it.
  for (auto index = std::ssize(chosen) - 2; index >= 0; --index) {
    std::vector<int> fewer = chosen;
    std::erase(fewer, chosen[index]);
    if (fits_without(model, fewer)) chosen.swap(fewer);
  }
  for (const int other : chosen) members_[other].must_yield = true;
}

bool TurnOrder::ask(int model) {
  if (std::ranges::count(queue_, model) == 0) queue_.push_back(model);
  if (!is_first(model)) return false;
  if (entering()) return true;
  choose_yielders(model);
  return false;
}

// Alone it always may try, since its own plan said that it fits.
std::optional<int> TurnOrder::entering() const {
  if (queue_.empty()) return std::nullopt;
  const bool is_alone = std::ranges::none_of(members_, &Member::is_awake);
  return is_alone || fits_without(queue_.front(), {}) ? std::optional(queue_.front())
                                                      : std::nullopt;
}

bool TurnOrder::make_more_room() {
  const std::vector<int> awake = by_dispensability();
  if (!awake.empty()) members_[awake.front()].must_yield = true;
  return !awake.empty();
}

void TurnOrder::seat(int model) {
  leave(model);
  Member& member = members_[model];
  member.is_awake = member.is_busy = true;
  member.seated_at = member.worked_at = ++clock_;
}

void TurnOrder::leave(int model) {
  if (is_first(model)) {
    for (Member& member : members_) member.must_yield = false;
  }
  std::erase(queue_, model);
  members_[model] = {members_[model].need, members_[model].floor_bytes};
}

PoolPair TurnOrder::slack(int model) const {
  PoolPair left = room_;
  for (int other = 0; other < std::ssize(members_); ++other) {
    if (other == model) continue;
    const PoolPair& need = members_[other].need;
    left = {std::min(left.device_bytes, room_.device_bytes - need.device_bytes),
            std::min(left.host_bytes, room_.host_bytes - need.host_bytes)};
  }
  const int64_t sleepers = std::max<int64_t>(std::ssize(members_) - 1, 1);
  return {std::max<int64_t>(left.device_bytes, 0) / sleepers,
          std::max<int64_t>(left.host_bytes, 0) / sleepers};
}

bool TurnOrder::is_present(int model) const {
  return members_[model].is_awake || std::ranges::count(queue_, model) > 0;
}

void TurnOrder::report(int model, bool is_busy, int64_t used_bytes, int64_t lacking_bytes) {
  Member& member = members_[model];
  if (is_busy || member.is_busy) member.worked_at = ++clock_;
  member.is_busy = is_busy;
  member.used_bytes = used_bytes;
  member.lacking_bytes = lacking_bytes;
}

// For each busy one, above its floor.
int64_t TurnOrder::fair_extra_bytes() const {
  int64_t spare_bytes = room_.device_bytes;
  int busy_count = 0;
  for (const Member& member : members_) {
    if (member.is_awake) spare_bytes -= member.need.device_bytes;
    if (member.is_awake && member.is_busy) ++busy_count;
  }
  return std::max<int64_t>(spare_bytes, 0) / std::max(busy_count, 1);
}

int64_t TurnOrder::wanted_by_others(int model) const {
  const std::optional<int> newcomer = entering();
  int64_t bytes = newcomer ? members_[*newcomer].need.device_bytes : 0;
  const int64_t fair_bytes = fair_extra_bytes();
  for (int other = 0; other < std::ssize(members_); ++other) {
    const Member& member = members_[other];
    if (other != model && member.is_awake && member.used_bytes < member.floor_bytes + fair_bytes) {
      bytes = std::max(bytes, member.lacking_bytes);
    }
  }
  return bytes;
}

// It gives back only as much as is wanted just now, and never goes below its share for that.
int64_t TurnOrder::headroom_bytes(int model, int64_t available_bytes) const {
  const Member& member = members_[model];
  const int64_t share_bytes = member.floor_bytes + (entering() ? 0 : fair_extra_bytes());
  const int64_t leaving_bytes = available_bytes - wanted_by_others(model);
  return std::min(available_bytes, std::max(share_bytes - member.used_bytes, leaving_bytes));
}

}  // namespace plimsoll
