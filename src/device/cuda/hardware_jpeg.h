#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "device/baseline_jpeg.h"
#include "device/cuda/context.h"

namespace plimsoll::gpu {

struct JpegPlanes {
  std::string_view file;
  std::array<uint8_t*, BaselineJpeg::kMostPlanes> planes{};
  std::array<int, BaselineJpeg::kMostPlanes> row_bytes{};
};

// nvJPEG's hardware back end. The context is current in every call but the destructor.
class HardwareJpeg {
 public:
  // Throws kNotFound where the library or the hardware is missing.
  explicit HardwareJpeg(const Context& context);
  ~HardwareJpeg();

  int core_count() const;
  // Queues the decoding of picture i on core i. False if any of them is refused.
  [[nodiscard]] bool decode(std::span<const JpegPlanes> pictures, cudaStream_t stream);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll::gpu
