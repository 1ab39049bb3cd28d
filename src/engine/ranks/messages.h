#pragma once

// What a leader and a rank say to each other. A rank obeys in order. It answers every order but
// kStep with kAnswer, and each step with kResults once that has run.

#include <string>
#include <vector>

#include "engine/ranks/wire.h"
#include "engine/runtime.h"
#include "plan/arrangement.h"
#include "plan/budget.h"

namespace plimsoll::ranks {

enum class Kind : uint8_t {
  // Orders, with what they carry and what answers them.
  kStart,  // Start; the meeting, from the first rank
  kJoin,   // the meeting; Surroundings
  kLoad,   // Load
  kApply,  // MemoryChange; MappingReport
  kStep,   // Step, then the pixels of each piece that has any, if the rank has the tower
  kTakeEagerly,
  kKeep,
  kMeasure,  // nothing; HardwareLimits

  // News.
  kAnswer,
  kResults,   // a list of PickResult, which only one rank fills
  kSpare,     // bytes that it could map, beyond all of its scratch and its image store
  kPools,     // a list of PoolReport. It comes several times a second, as a sign of life.
  kProgress,  // it has loaded a little more
  kFailure,   // Failure, and then the rank ends
};

struct Nothing {};

struct Start {
  RuntimeOptions runtime;
  Shard shard;
  bool shares_gpu = false;
  bool shares_gpu_in_replica = false;  // any two of its ranks do
};

struct Load {
  std::string folder;
  std::string config;
  Arrangement arrangement;
  Budget budget;
};

struct Failure {
  ErrorKind kind = ErrorKind::kInternal;
  std::string message;
};

// clang-format off
template <> inline constexpr int kFieldCount<Start> = 4;
template <> inline constexpr int kFieldCount<Load> = 4;
template <> inline constexpr int kFieldCount<Failure> = 2;
template <> inline constexpr int kFieldCount<RuntimeOptions> = 7;
template <> inline constexpr int kFieldCount<Budget> = 8;
template <> inline constexpr int kFieldCount<RunnerShape> = 7;
template <> inline constexpr int kFieldCount<CacheGroup> = 7;
template <> inline constexpr int kFieldCount<Step> = 5;
template <> inline constexpr int kFieldCount<MemoryChange> = 4;
template <> inline constexpr int kFieldCount<TowerWork> = 3;
template <> inline constexpr int kFieldCount<Batch> = 7;
template <> inline constexpr int kFieldCount<PageTable> = 3;
template <> inline constexpr int kFieldCount<PoolReport> = 5;
template <> inline constexpr int kFieldCount<LedgerReport> = 6;
// clang-format on

}  // namespace plimsoll::ranks
