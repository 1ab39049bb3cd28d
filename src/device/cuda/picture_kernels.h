#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "device/picture_pass.h"

namespace plimsoll::gpu {

inline constexpr int kMostDecoderWidth = 8;

struct ScanChecks {
  struct Check {
    const std::byte* staged = nullptr;  // pinned; it begins with a ScanHead
    std::byte* copy = nullptr;          // on the device
    int64_t bytes = 0;                  // a multiple of 16
    int* is_whole = nullptr;
  };

  int count = 0;
  Check checks[kMostDecoderWidth];
};

// Copies each staged picture to the device, and judges its scan.
void launch_scan_checks(cudaStream_t stream, const ScanChecks& checks);

// As a JPEG stores it: luma, and unless it is grey, chroma that may be smaller.
struct PlanarPicture {
  const uint8_t* luma = nullptr;
  const uint8_t* blue = nullptr;
  const uint8_t* red = nullptr;
  int luma_row_bytes = 0;
  int chroma_row_bytes = 0;
  int chroma_width = 0;
  int chroma_height = 0;
  bool halves_x = false;
  bool halves_y = false;
};

void launch_picture_pass(cudaStream_t stream, const PlanarPicture& picture, const PicturePass& pass,
                         const double* constants, std::byte* result);

}  // namespace plimsoll::gpu
