#include "engine/ranks/crew.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/seconds.h"

namespace plimsoll::ranks {
namespace {

// Time is counted in pulses that were really waited for, so that none passes while the whole group
// of processes is frozen.
bool is_beyond(int64_t pulses, double seconds) {
  return static_cast<double>(pulses) * to_seconds(kPulseTime) >= seconds;
}

}  // namespace

Crew::Crew(Terms terms) : terms_(std::move(terms)), members_(terms_.devices.size()) {
  try {
    for (int rank = 0; rank < size(); ++rank) {
      members_[rank].listener = std::thread([this, rank] { attend(rank); });
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] {
      return failure_ || std::ranges::all_of(members_, [](const Member& member) {
               return member.process != nullptr;
             });
    });
    if (failure_) throw Error(*failure_);
  } catch (...) {
    dismiss();
    throw;
  }
}

Crew::~Crew() {
  dismiss();
}

void Crew::dismiss() {
  break_up(Error(ErrorKind::kUnavailable, "the ranks have been ended"), false);
  for (Member& member : members_) {
    if (member.listener.joinable()) member.listener.join();
  }
}

void Crew::check() const {
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
}

void Crew::break_up(const Error& cause, bool is_alarming) {
  {
    const std::lock_guard lock(mutex_);
    if (failure_) return;
    failure_ = cause;
    for (Member& member : members_) {
      if (member.process) member.process->kill();
      member.pools.clear();
    }
  }
  changed_.notify_all();
  if (is_alarming && terms_.alarm) terms_.alarm();
}

void Crew::attend(int rank) {
  Member& member = members_[rank];
  const int number = terms_.first_number + rank;
  try {
    auto process = std::make_unique<RankProcess>(fmt::format("{} of {}", number, terms_.model),
                                                 terms_.stall_seconds);
    const std::lock_guard lock(mutex_);
    if (failure_) return;
    member.name =
        fmt::format("rank {} (pid {}) on {}", number, process->pid(), terms_.devices[rank]);
    member.process = std::move(process);
  } catch (const Error& error) {
    return break_up(error);
  }
  changed_.notify_all();
  try {
    listen(member);
  } catch (const BrokenLink&) {
    break_up(Error(ErrorKind::kInternal, fmt::format("{} {}", member.name, member.process->end())));
  } catch (const Error& error) {
    break_up(Error(error.kind(), fmt::format("{}: {}", member.name, error.what())));
  }
  member.process->end();
}

void Crew::listen(Member& member) {
  // A busy machine delays a pulse, however short the steps are meant to be.
  constexpr double kLeastSilenceSeconds = 3;
  const double silence_seconds = std::max(terms_.stall_seconds, kLeastSilenceSeconds);
  const Link& link = member.process->link();
  for (int64_t silent_pulses = 0; !is_beyond(silent_pulses, silence_seconds);) {
    if (!link.has_news_within(kPulseTime)) {
      ++silent_pulses;
      continue;
    }
    silent_pulses = 0;
    Body body;
    const Kind kind = link.receive(body);
    accept(member, kind, std::move(body));
  }
  fail(ErrorKind::kInternal, "it has shown no sign of life for {} s (--stall-timeout)",
       silence_seconds);
}

void Crew::accept(Member& member, Kind kind, Body body) {
  if (kind == Kind::kFailure) {
    const auto failure = body.as<Failure>();
    throw Error(failure.kind, failure.message);
  }
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  if (kind == Kind::kProgress) {
    member.awaited_pulses = 0;
    return;
  }
  if (kind == Kind::kSpare) return body.read_into(member.spare_bytes);
  if (kind == Kind::kPools) return body.read_into(member.pools);
  member.news_of(kind).push_back(std::move(body));
  changed_.notify_all();
}

void Crew::send(int rank, std::span<const std::byte> bytes) {
  try {
    members_[rank].process->link().send(bytes);
  } catch (const BrokenLink&) {
    // If it has died, its listener is about to say how.
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, 8 * kPulseTime, [&] { return failure_.has_value(); });
    lock.unlock();
    break_up(
        Error(ErrorKind::kInternal, fmt::format("{} has taken no order for {} s (--stall-timeout)",
                                                members_[rank].name, terms_.stall_seconds)));
    check();
  }
}

void Crew::send_to_all(const Message& message) {
  for (int rank = 0; rank < size(); ++rank) send(rank, message.bytes());
}

std::vector<Body> Crew::await(Kind kind, const Patience& patience) {
  const auto has_news = [&](Member& member) { return !member.news_of(kind).empty(); };
  const auto is_over = [&] { return failure_ || std::ranges::all_of(members_, has_news); };
  std::unique_lock lock(mutex_);
  for (Member& member : members_) member.awaited_pulses = 0;
  while (!changed_.wait_for(lock, kPulseTime, is_over)) {
    std::optional<Error> late;
    for (Member& member : members_) {
      if (has_news(member) || !is_beyond(++member.awaited_pulses, patience.seconds)) continue;
      late = lateness(kind, patience);
    }
    lock.unlock();
    if (late) break_up(*late);
    if (patience.is_cancelled && patience.is_cancelled()) {
      break_up(Error(ErrorKind::kUnavailable, "loading was cancelled"), false);
    }
    lock.lock();
  }
  if (failure_) throw Error(*failure_);
  std::vector<Body> bodies;
  for (Member& member : members_) {
    bodies.push_back(std::move(member.news_of(kind).front()));
    member.news_of(kind).pop_front();
  }
  return bodies;
}

// Those that wait for a stuck rank are late too, so the culprit is known only if it is suspended.
Error Crew::lateness(Kind kind, const Patience& patience) {
  std::vector<std::string> names;
  for (Member& member : members_) {
    if (member.process->is_suspended()) {
      names = {member.name + ", which is suspended,"};
      break;
    }
    if (member.news_of(kind).empty()) names.push_back(member.name);
  }
  return {ErrorKind::kInternal,
          fmt::format("{} did not finish {} within {} s (--stall-timeout)",
                      fmt::join(names, " and "), patience.doing, patience.seconds)};
}

int64_t Crew::least_spare_bytes() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::min_element(members_, {}, &Member::spare_bytes)->spare_bytes;
}

std::vector<PoolReport> Crew::pools() const {
  const std::lock_guard lock(mutex_);
  std::vector<PoolReport> pools;
  for (int rank = 0; rank < size(); ++rank) {
    for (PoolReport pool : members_[rank].pools) {
      pool.id = fmt::format("rank{}.{}", terms_.first_number + rank, pool.id);
      pools.push_back(std::move(pool));
    }
  }
  return pools;
}

}  // namespace plimsoll::ranks
