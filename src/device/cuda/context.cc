#include "device/cuda/context.h"

namespace plimsoll::gpu {

// A failure here shows in the call that follows, which can throw where a destructor cannot.
Context::Current::Current(const Context& context) {
  cuCtxPushCurrent(context.handle_);
}

Context::Current::~Current() {
  cuCtxPopCurrent(nullptr);
}

Context::Context(CUdevice device, const Gpu& gpu, Abilities abilities, ContextKind kind)
    : device_(device), gpu_(gpu), abilities_(abilities), kind_(kind) {
  constexpr const char* kDoing = "creating a context";
  if (kind == ContextKind::kPrimary) {
    check(cuDevicePrimaryCtxRetain(&handle_, device), kDoing);
    cuCtxPushCurrent(handle_);
  } else {
#if CUDA_VERSION >= 13000
    check(cuCtxCreate(&handle_, nullptr, CU_CTX_SCHED_AUTO, device), kDoing);
#else
    check(cuCtxCreate(&handle_, CU_CTX_SCHED_AUTO, device), kDoing);
#endif
  }
  // The default stack for every thread that the GPU can hold is half of the context. A kernel that
  // needs a stack makes it grow again by itself.
  cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 0);
  cuCtxPopCurrent(nullptr);
}

Context::~Context() {
  kind_ == ContextKind::kPrimary ? cuDevicePrimaryCtxRelease(device_) : cuCtxDestroy(handle_);
}

StreamHandle::StreamHandle(const Context& context) : Owned(context) {
  const Context::Current current(context);
  check(cudaStreamCreateWithFlags(out(), cudaStreamNonBlocking), "creating a stream");
}

EventHandle::EventHandle(const Context& context, unsigned flags) : Owned(context) {
  const Context::Current current(context);
  check(cudaEventCreateWithFlags(out(), flags), "creating an event");
}

PinnedBuffer::PinnedBuffer(const Context& context, int64_t bytes) : Owned(context) {
  const auto stillness = context.hold_still();
  const Context::Current current(context);
  check(cudaHostAlloc(out(), bytes, cudaHostAllocDefault), "pinning host memory");
}

}  // namespace plimsoll::gpu
