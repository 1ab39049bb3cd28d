#pragma once

#include <filesystem>
#include <span>

#include "memory/page_mapper.h"
#include "memory/usage_probe.h"

namespace plimsoll {

class HostMapper final : public PageMapper {
 public:
  std::byte* reserve_addresses(int64_t bytes) override;
  void release_addresses(std::byte* base, int64_t bytes) override;
  bool map(std::byte* address, int64_t bytes) override;
  void unmap(std::byte* address, int64_t bytes) override;
};

// Pages of its own, so that a large and short-lived buffer leaves nothing behind in the heap. Its
// holder charges for it.
class HostBuffer {
 public:
  static int64_t bytes_for(int64_t bytes);

  // Throws kUnavailable if the system refuses.
  explicit HostBuffer(int64_t bytes);
  ~HostBuffer();
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;

  template <typename Byte>
  std::span<Byte> as() const {
    return {static_cast<Byte*>(data_), static_cast<size_t>(bytes_)};
  }

 private:
  int64_t bytes_;
  void* data_;
};

class HostProbe final : public UsageProbe {
 public:
  // `root` stands for "/".
  explicit HostProbe(std::filesystem::path root = "/") : root_(std::move(root)) {}

  int64_t process_bytes() const override;
  // The machine's available memory, or less where a control group's limit is nearer.
  int64_t free_bytes() const override;
  // By what they cannot simply drop: their anonymous and shared pages.
  std::vector<MemoryHolder> other_holders() const override;

  // VmHWM.
  int64_t highest_process_bytes() const;

 private:
  std::filesystem::path root_;
};

// Keeps the C heap near what is in use. For a program's main(), or a Ray worker that an engine has
// to itself: otherwise a library must leave its host's allocator alone.
void configure_heap();

// Returns the heap's free pages to the system.
void trim_heap();

}  // namespace plimsoll
