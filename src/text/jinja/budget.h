#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace plimsoll::jinja {

// Counts the live heap memory and the work of one rendering. Outlives all that is charged to it.
class Budget {
 public:
  static constexpr int64_t kDefaultMaxSteps = 50'000'000;

  explicit Budget(int64_t max_memory_bytes, int64_t max_steps = kDefaultMaxSteps)
      : max_memory_bytes_(max_memory_bytes), max_steps_(max_steps) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // Counts a heap block that is allocated elsewhere. Throws kDoesNotFit, as allocate() does.
  void charge(size_t bytes);
  void* allocate(size_t bytes);
  void deallocate(void* block, size_t bytes);

  // A step is about the work of evaluating one expression.
  void step(size_t count = 1) {
    steps_ += static_cast<int64_t>(count);
    if (steps_ > max_steps_) fail_steps();
  }
  void step_over_bytes(size_t bytes) { step(1 + bytes / 32); }

  int64_t live_bytes() const { return live_bytes_; }

 private:
  [[noreturn]] void fail_steps() const;

  int64_t max_memory_bytes_;
  int64_t max_steps_;
  int64_t live_bytes_ = 0;
  int64_t steps_ = 0;
};

// An allocator that charges a Budget. It has no default, so no container can go uncounted.
template <typename T>
struct Metered {
  using value_type = T;

  Metered(Budget& owner) : budget(&owner) {}
  template <typename Other>
  Metered(const Metered<Other>& other) : budget(other.budget) {}

  T* allocate(size_t count) { return static_cast<T*>(budget->allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { budget->deallocate(block, count * sizeof(T)); }
  bool operator==(const Metered&) const = default;

  Budget* budget;
};

template <typename T>
using Vector = std::vector<T, Metered<T>>;

}  // namespace plimsoll::jinja
