#include "device/cuda/cuda_device.h"

#include "base/error.h"
#include "device/cuda/cuda_pictures.h"
#include "device/cuda/cuda_stream.h"
#include "device/cuda/kernels.h"
#include "device/gpu_layout.h"
#include "memory/host_memory.h"

namespace plimsoll::gpu {
namespace {

CUdeviceptr to_device_pointer(std::byte* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

// The only place where device memory is taken.
class CudaMapper final : public PageMapper {
 public:
  explicit CudaMapper(const Context& context) : context_(context) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, context.device()};
    size_t page_bytes = 0;
    check(
        cuMemGetAllocationGranularity(&page_bytes, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "reporting its page size");
    if (kMappingBytes % page_bytes != 0) {
      fail(ErrorKind::kUnavailable, "the GPU's pages are {}, but at most {} can be used",
           format_byte_size(static_cast<int64_t>(page_bytes)), format_byte_size(kMappingBytes));
    }
  }

  std::byte* reserve_addresses(int64_t bytes) override {
    const Context::Current current(context_);
    CUdeviceptr base = 0;
    check(cuMemAddressReserve(&base, bytes, kMappingBytes, 0, 0), "reserving addresses");
    return reinterpret_cast<std::byte*>(base);
  }

  void release_addresses(std::byte* base, int64_t bytes) override {
    const Context::Current current(context_);
    cuMemAddressFree(to_device_pointer(base), bytes);
  }

  bool map(std::byte* address, int64_t bytes) override {
    const auto stillness = context_.hold_still();
    const Context::Current current(context_);
    CUmemGenericAllocationHandle memory = 0;
    CUresult status = cuMemCreate(&memory, bytes, &properties_, 0);
    if (status == CUDA_SUCCESS) {
      status = cuMemMap(to_device_pointer(address), bytes, 0, memory, 0);
      cuMemRelease(memory);  // the mapping keeps it, so unmapping alone frees it
    }
    if (status == CUDA_SUCCESS) {
      const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      status = cuMemSetAccess(to_device_pointer(address), bytes, &access, 1);
      if (status != CUDA_SUCCESS) unmap(address, bytes);
    }
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(status, "mapping memory");
    return true;
  }

  // Destructors call this, and it fails only in a context that has reported its failure already.
  void unmap(std::byte* address, int64_t bytes) override {
    const auto stillness = context_.hold_still();
    const Context::Current current(context_);
    cuMemUnmap(to_device_pointer(address), bytes);
  }

 private:
  const Context& context_;
  CUmemAllocationProp properties_{};
};

// Host pages that are pinned, so that kernels read them over the bus.
class PinningMapper final : public PageMapper {
 public:
  explicit PinningMapper(const Context& context) : context_(context) {}

  std::byte* reserve_addresses(int64_t bytes) override {
    int shares_addresses = 0;
    check(cuDeviceGetAttribute(&shares_addresses,
                               CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
                               context_.device()),
          "describing itself");
    if (shares_addresses == 0) {
      fail_input(
          "this driver cannot let the GPU read weights in host memory\n"
          "  raise the GPU's limit, or choose a smaller --quantization");
    }
    return host_.reserve_addresses(bytes);
  }
  void release_addresses(std::byte* base, int64_t bytes) override {
    host_.release_addresses(base, bytes);
  }

  bool map(std::byte* address, int64_t bytes) override {
    const auto stillness = context_.hold_still();
    if (!host_.map(address, bytes)) return false;
    const Context::Current current(context_);
    const CUresult status = cuMemHostRegister(address, bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != CUDA_SUCCESS) host_.unmap(address, bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(status, "pinning host memory");
    return true;
  }

  void unmap(std::byte* address, int64_t bytes) override {
    const auto stillness = context_.hold_still();
    const Context::Current current(context_);
    cuMemHostUnregister(address);
    host_.unmap(address, bytes);
  }

 private:
  const Context& context_;
  HostMapper host_;
};

// Both bf16 formats are row-major here. While one thread's copy runs, the others read their files.
class CudaWriter final : public WeightWriter {
 public:
  CudaWriter(const Context& context, int64_t staging_bytes)
      : context_(context),
        staging_bytes_(staging_bytes),
        staging_(context, staging_bytes),
        stream_(context) {}

  std::span<Bf16> buffer() override {
    return {reinterpret_cast<Bf16*>(staging_.data()), staging_bytes_ / sizeof(Bf16)};
  }

  void write(const Matrix& matrix, int first_row, int row_count) override {
    const Context::Current current(context_);
    const int64_t row_bytes = matrix.columns * int64_t{sizeof(Bf16)};
    if (is_coded(matrix.format)) {
      PLIMSOLL_CHECK(matrix.format == WeightFormat::kInt4Compact ||
                     group_columns(matrix.format) == kSpanColumns);
      launch_quantise(stream_.get(), matrix, first_row, row_count, buffer().data());
    } else {
      send(matrix.data + first_row * row_bytes, row_count * row_bytes);
    }
    wait();
  }

  void write_coded(const Matrix& matrix, const CodedArea& area) override {
    const Context::Current current(context_);
    launch_pack(stream_.get(), matrix, area, staging_.data());
    wait();
  }

  void write_column_order(const Matrix& matrix) override {
    const Context::Current current(context_);
    send(matrix.data + CodedLayout(matrix).column_order, matrix.columns * int64_t{sizeof(int32_t)});
    wait();
  }

 private:
  void send(std::byte* to, int64_t bytes) const {
    check(cudaMemcpyAsync(to, staging_.data(), bytes, cudaMemcpyDefault, stream_.get()), kDoing);
  }
  void wait() const { check(cudaStreamSynchronize(stream_.get()), kDoing); }

  static constexpr const char* kDoing = "receiving weights";
  const Context& context_;
  const int64_t staging_bytes_;
  PinnedBuffer staging_;
  StreamHandle stream_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::shared_ptr<Context> context)
      : context_(std::move(context)),
        sizing_(make_gpu_sizing(context_->gpu().card())),
        mapper_(*context_),
        host_mapper_(*context_) {}

  const Sizing& sizing() const override { return *sizing_; }
  PageMapper& mapper() override { return mapper_; }
  PageMapper& host_mapper() override { return host_mapper_; }

  std::unique_ptr<WeightWriter> open_writer() override {
    return std::make_unique<CudaWriter>(*context_, sizing_->traits().staging_bytes);
  }
  std::unique_ptr<Stream> open_stream(const StreamSpec& spec, std::byte* storage) override {
    return open_cuda_stream(*context_, spec, storage, sizing_->traits().steps_in_flight,
                            communicators_.get());
  }
  std::unique_ptr<PictureDecoder> open_picture_decoder() override {
    return open_cuda_picture_decoder(*context_);
  }

  std::string open_meeting(const Split& /*split*/) override {
    return Communicators::open_meeting();
  }
  void join(const Shard& shard, const std::string& meeting, std::span<std::byte> scratch) override {
    communicators_ = std::make_unique<Communicators>(*context_, shard, meeting, scratch);
  }

 private:
  std::shared_ptr<Context> context_;
  std::unique_ptr<Sizing> sizing_;
  CudaMapper mapper_;
  PinningMapper host_mapper_;
  std::unique_ptr<Communicators> communicators_;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(std::shared_ptr<Context> context) {
  return std::make_unique<CudaDevice>(std::move(context));
}

}  // namespace plimsoll::gpu
