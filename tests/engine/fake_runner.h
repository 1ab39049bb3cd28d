#pragma once

#include <deque>
#include <functional>
#include <map>

#include "engine/fake_tower.h"
#include "engine/script.h"
#include "runner/cache_storage.h"

namespace plimsoll::simulation {

// For each place of a page, the hash of the prefix whose last token was written there.
using Page = std::array<uint64_t, kBlockTokens>;

// Addresses with no memory behind them. What a page held is lost when it is unmapped.
class FakeMapper final : public PageMapper {
 public:
  std::byte* reserve_addresses(int64_t bytes) override;
  void release_addresses(std::byte* /*base*/, int64_t /*bytes*/) override {}
  bool map(std::byte* address, int64_t bytes) override;
  void unmap(std::byte* address, int64_t bytes) override;

  int64_t mapped_bytes() const { return mapped_bytes_; }
  // Throws unless all of the page is mapped.
  Page& page_at(std::byte* address, int64_t bytes);

  std::function<bool()> refuses = [] { return false; };

 private:
  struct Piece {
    int64_t bytes = 0;
    std::map<std::byte*, Page> pages;
  };

  uintptr_t next_address_ = kMappingBytes;
  std::map<std::byte*, Piece> pieces_;
  int64_t mapped_bytes_ = 0;
};

// Stands in for a Runner and its device. A step runs as late as it can, when it is waited for, so
// memory that is reused or unmapped too early shows. It throws at anything that would make a real
// device fault or give a wrong answer.
class FakeRunner {
 public:
  FakeRunner(const RunnerShape& shape, FakeMapper& mapper, const Claim& device_claim,
             const Claim& host_claim);

  MappingReport apply(const MemoryChange& change);
  // `scripts` has one for each segment.
  void launch(const Step& step, std::vector<const Script*> scripts);
  std::vector<PickResult> wait();

 private:
  struct Launched {
    Step step;
    std::vector<const Script*> scripts;
  };
  enum class Phase { kWrite, kRead };

  bool set_scratch_tiers(int tiers);
  void check_limits(const Batch& batch) const;
  void check_rows(const Launched& launched) const;
  Page& page_of(int layer, int32_t page);
  void visit_cache(const Launched& launched, int segment, int layer, Phase phase);
  PickResult run_pick(const Batch& batch, const Pick& pick, const Script& script, int position);
  void check_edits(const Batch& batch, const Pick& pick, const Script& script) const;

  const RunnerShape& shape_;
  FakeMapper& mapper_;
  CacheStorage cache_;
  Region scratch_;
  std::optional<FakeTower> tower_;
  int scratch_tiers_ = 0;
  std::vector<TokenId> slots_;
  std::deque<Launched> queue_;
};

}  // namespace plimsoll::simulation
