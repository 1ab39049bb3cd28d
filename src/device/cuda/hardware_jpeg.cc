#include "device/cuda/hardware_jpeg.h"

#include <nvjpeg.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "device/cuda/find_function.h"

namespace plimsoll::gpu {
namespace {

struct Library {
  Library() {
    const std::string name = fmt::format("libnvjpeg.so.{}", CUDA_VERSION / 1000);
    void* const handle = ::dlopen(name.c_str(), RTLD_LAZY);
    if (handle != nullptr && find_function(handle, "nvjpegCreateEx", create) &&
        find_function(handle, "nvjpegDestroy", destroy) &&
        find_function(handle, "nvjpegJpegStateCreate", create_state) &&
        find_function(handle, "nvjpegJpegStateDestroy", destroy_state) &&
        find_function(handle, "nvjpegGetHardwareDecoderInfo", count_cores) &&
        find_function(handle, "nvjpegDecodeBatchedInitialize", set_batch) &&
        find_function(handle, "nvjpegDecodeBatched", decode)) {
      return;
    }
    fail(ErrorKind::kNotFound,
         "{} is missing; it comes with the CUDA toolkit, and with the extra `plimsoll-llm[cuda]`",
         name);
  }

  decltype(&nvjpegCreateEx) create = nullptr;
  decltype(&nvjpegDestroy) destroy = nullptr;
  decltype(&nvjpegJpegStateCreate) create_state = nullptr;
  decltype(&nvjpegJpegStateDestroy) destroy_state = nullptr;
  decltype(&nvjpegGetHardwareDecoderInfo) count_cores = nullptr;
  decltype(&nvjpegDecodeBatchedInitialize) set_batch = nullptr;
  decltype(&nvjpegDecodeBatched) decode = nullptr;
};

void check_opening(nvjpegStatus_t status) {
  if (status == NVJPEG_STATUS_SUCCESS) return;
  if (status == NVJPEG_STATUS_ARCH_MISMATCH) {
    fail(ErrorKind::kNotFound,
         "the GPU shows no hardware JPEG decoder; if it has one, a container needs `video` in "
         "NVIDIA_DRIVER_CAPABILITIES");
  }
  fail(ErrorKind::kUnavailable, "the GPU's JPEG decoder does not open (nvJPEG's status {})",
       static_cast<int>(status));
}

}  // namespace

struct HardwareJpeg::Parts {
  ~Parts() {
    const Context::Current current(context);
    if (state != nullptr) library.destroy_state(state);
    if (handle != nullptr) library.destroy(handle);
  }

  const Context& context;
  const Library library;
  nvjpegHandle_t handle = nullptr;
  nvjpegJpegState_t state = nullptr;
  int core_count = 0;
  size_t batch_size = 0;
};

HardwareJpeg::HardwareJpeg(const Context& context) : parts_(new Parts{context}) {
  Parts& parts = *parts_;
  // Pipelining would keep a second set of surfaces.
  check_opening(parts.library.create(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr,
                                     NVJPEG_FLAGS_HW_DECODE_NO_PIPELINE, &parts.handle));
  check_opening(parts.library.create_state(parts.handle, &parts.state));
  unsigned engines = 0;
  unsigned engine_cores = 0;
  check_opening(parts.library.count_cores(parts.handle, &engines, &engine_cores));
  parts.core_count = static_cast<int>(engines * engine_cores);
  if (parts.core_count == 0) check_opening(NVJPEG_STATUS_ARCH_MISMATCH);
}

HardwareJpeg::~HardwareJpeg() = default;

int HardwareJpeg::core_count() const {
  return parts_->core_count;
}

bool HardwareJpeg::decode(std::span<const JpegPlanes> pictures, cudaStream_t stream) {
  Parts& parts = *parts_;
  std::vector<const unsigned char*> files;
  std::vector<size_t> files_bytes;
  std::vector<nvjpegImage_t> images;
  for (const JpegPlanes& picture : pictures) {
    files.push_back(reinterpret_cast<const unsigned char*>(picture.file.data()));
    files_bytes.push_back(picture.file.size());
    nvjpegImage_t& image = images.emplace_back();
    std::ranges::copy(picture.planes, image.channel);
    std::ranges::copy(picture.row_bytes, image.pitch);
  }
  // The batch is set anew after a change of its size, and after a failure.
  nvjpegStatus_t status = NVJPEG_STATUS_SUCCESS;
  if (std::exchange(parts.batch_size, 0) != pictures.size()) {
    status = parts.library.set_batch(parts.handle, parts.state, static_cast<int>(pictures.size()),
                                     1, NVJPEG_OUTPUT_YUV);
  }
  if (status == NVJPEG_STATUS_SUCCESS) {
    status = parts.library.decode(parts.handle, parts.state, files.data(), files_bytes.data(),
                                  images.data(), stream);
  }
  if (status == NVJPEG_STATUS_SUCCESS) {
    parts.batch_size = pictures.size();
  } else {
    log_debug("the GPU's JPEG decoder refused a round with the status {}",
              static_cast<int>(status));
  }
  return status == NVJPEG_STATUS_SUCCESS;
}

}  // namespace plimsoll::gpu
