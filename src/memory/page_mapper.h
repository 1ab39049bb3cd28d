#pragma once

#include <cstddef>
#include <cstdint>

#include "base/byte_size.h"

namespace plimsoll {

// The unit of mapping on every device: a GPU's page, and a huge page on the host.
inline constexpr int64_t kMappingBytes = 2 * kMiB;

// Addresses, and memory behind them, in multiples of kMappingBytes. Only Region calls this.
class PageMapper {
 public:
  virtual ~PageMapper() = default;

  virtual std::byte* reserve_addresses(int64_t bytes) = 0;
  virtual void release_addresses(std::byte* base, int64_t bytes) = 0;

  // False when the system has no memory to give, whatever the ledger says.
  [[nodiscard]] virtual bool map(std::byte* address, int64_t bytes) = 0;
  // Undoes exactly one map(). It does not wait for queued work.
  virtual void unmap(std::byte* address, int64_t bytes) = 0;
};

}  // namespace plimsoll
