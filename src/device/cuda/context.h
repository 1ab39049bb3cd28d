#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "device/cuda/status.h"
#include "device/gpu.h"

namespace plimsoll::gpu {

// But for a rank's, it is a context of our own rather than the process's primary one, so that
// destroying it returns every byte and disturbs no other library.
class Context {
 public:
  // Makes the context current on this thread for a while. Every call into CUDA needs one: without
  // it the runtime would create the primary context, and keep it.
  class Current {
   public:
    explicit Current(const Context& context);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
  };

  struct Abilities {
    bool overlaps_kernels = false;  // Hopper's dependent launch
    bool has_warpgroups = false;    // Hopper's products and copy engine
    bool uses_cublas = true;
  };

  Context(CUdevice device, const Gpu& gpu, Abilities abilities, ContextKind kind);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  CUdevice device() const { return device_; }
  const Gpu& gpu() const { return gpu_; }
  const Abilities& abilities() const { return abilities_; }
  // Held by whoever changes what the context holds, measures that, or records a graph. So one
  // model's memory is not taken for another's, and nothing is freed during a recording.
  std::unique_lock<std::recursive_mutex> hold_still() const { return std::unique_lock(changes_); }

 private:
  CUdevice device_;
  const Gpu& gpu_;
  Abilities abilities_;
  ContextKind kind_;
  CUcontext handle_ = nullptr;
  mutable std::recursive_mutex changes_;
};

// Owns a handle of CUDA's, and destroys it with its context current.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  explicit Owned(const Context& context) : context_(context) {}
  ~Owned() { reset(); }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  Handle get() const { return handle_; }
  // For the call that creates it.
  Handle* out() { return &handle_; }

  void reset() {
    if (handle_ == nullptr) return;
    const auto stillness = context_.hold_still();
    const Context::Current current(context_);
    kDestroy(handle_);
    handle_ = nullptr;
  }

 private:
  const Context& context_;
  Handle handle_ = nullptr;
};

class StreamHandle : public Owned<cudaStream_t, cudaStreamDestroy> {
 public:
  explicit StreamHandle(const Context& context);
};

class EventHandle : public Owned<cudaEvent_t, cudaEventDestroy> {
 public:
  EventHandle(const Context& context, unsigned flags);
};

// Host memory that the GPU copies from at full speed. Its owner's caller has charged it.
class PinnedBuffer : private Owned<void*, cudaFreeHost> {
 public:
  PinnedBuffer(const Context& context, int64_t bytes);

  std::byte* data() const { return static_cast<std::byte*>(get()); }
};

}  // namespace plimsoll::gpu
