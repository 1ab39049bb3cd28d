#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "device/device.h"
#include "memory/arena.h"
#include "memory/region.h"

namespace plimsoll {

// The largest relative error of rounding to bf16.
inline constexpr double kBf16Error = 0x1p-8;

// Runs on every device: each set of CPU kernels, "cuda" and "cuda_portable". A test with "Linear"
// in its name also runs on those two with our own large products in place of cuBLASLt's.
class DeviceTest : public testing::TestWithParam<std::string> {
 public:
  static void TearDownTestSuite();

 protected:
  void SetUp() override;
  Device& device() const { return *device_; }

 private:
  Device* device_ = nullptr;
};

// Runs on each set of CPU kernels.
class CpuTest : public testing::TestWithParam<CpuKernels> {
 protected:
  void SetUp() override;
  static std::unique_ptr<Device> open(int thread_count);
};

// Uniform in [low, high), and the same on every platform.
std::vector<float> random_floats(int64_t count, uint64_t seed, float low, float high);
std::vector<Bf16> random_bf16(int64_t count, uint64_t seed, float low, float high);
std::vector<double> to_doubles(std::span<const Bf16> values);

struct Expected {
  double value = 0;
  double tolerance = 0;
};

// NaN is near nothing.
testing::AssertionResult all_near(std::span<const double> actual,
                                  std::span<const Expected> expected);
testing::AssertionResult same_bits(std::span<const std::byte> actual,
                                   std::span<const std::byte> expected);
template <typename T>
testing::AssertionResult same_bits(const std::vector<T>& actual, const std::vector<T>& expected) {
  return same_bits(std::as_bytes(std::span(actual)), std::as_bytes(std::span(expected)));
}

// Valid batches for operations that use no cache: one sequence, or one for each pick.
Batch prompt_batch(int rows);
Batch picks_batch(std::vector<Pick> picks);

// A stream, and memory for one test. A canary follows every buffer, and is checked after each step.
class Rig {
 public:
  static constexpr BatchLimits kLimits{
      .rows = 512, .segments = 256, .pages = 2048, .edits = 4096, .mask_words = 16384};
  static constexpr auto kPoison = std::byte{0xff};  // NaN, as bf16 and as float

  // Takes back, when it ends, the buffers made while it lived.
  class Scope {
   public:
    explicit Scope(Rig& rig) : rig_(rig), memory_(rig.arena_), canaries_(rig.canaries_.size()) {}
    ~Scope() { rig_.canaries_.resize(canaries_); }

   private:
    Rig& rig_;
    const Arena::Scope memory_;
    const size_t canaries_;
  };

  explicit Rig(Device& device, std::vector<CacheShape> cache_groups = {AttentionShape{2, 1, 64}},
               int most_rows = kLimits.rows);

  const Sizing& sizing() const { return device_.sizing(); }
  Stream& stream() { return *stream_; }
  WeightWriter& writer() { return *writer_; }

  void poison(std::byte* address, int64_t bytes);
  bool is_poisoned(const std::byte* address, int64_t bytes);

  template <typename T = std::byte>
  T* poisoned(int64_t count) {
    return reinterpret_cast<T*>(take_poisoned(count * static_cast<int64_t>(sizeof(T))));
  }

  template <typename Op>
  std::byte* workspace(const Op& op) {
    return poisoned(sizing().workspace_bytes(op));
  }

  template <typename T>
  T* upload(std::span<const T> values) {
    T* const address = poisoned<T>(std::ssize(values));
    stream_->upload(reinterpret_cast<std::byte*>(address), std::as_bytes(values));
    return address;
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    return upload(std::span(values));
  }

  template <typename T>
  std::vector<T> download(const T* address, int64_t count) {
    std::vector<T> values(count);
    stream_->download(std::as_writable_bytes(std::span(values)),
                      reinterpret_cast<const std::byte*>(address));
    return values;
  }

  // In fresh memory, as the loader would have it, and not yet written.
  Matrix empty_matrix(int rows, int columns, WeightFormat format = WeightFormat::kPackedBf16);
  Matrix allocate(Matrix shape);
  void write(const Matrix& matrix, std::span<const Bf16> values);
  Matrix matrix(int rows, int columns, std::span<const Bf16> values);
  const Bf16* plain_vector(std::span<const Bf16> values);

  // Launches a step that is not repeatable, and waits for it.
  std::vector<PickResult> step(const Batch& batch, const std::function<void()>& issue);
  void check_canaries();

 private:
  std::byte* take_poisoned(int64_t bytes);

  Device& device_;
  const Ledger ledger_;
  const Claim claim_;
  Region storage_;
  Region weights_;
  Region scratch_;
  std::list<Region> host_weights_;
  Arena weights_arena_;
  Arena arena_;
  std::vector<const std::byte*> canaries_;
  std::unique_ptr<WeightWriter> writer_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace plimsoll
