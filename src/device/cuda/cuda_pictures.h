#pragma once

#include "device/cuda/context.h"

namespace plimsoll::gpu {

std::unique_ptr<PictureDecoder> open_cuda_picture_decoder(const Context& context);

}  // namespace plimsoll::gpu
