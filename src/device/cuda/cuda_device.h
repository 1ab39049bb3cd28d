#pragma once

#include <memory>

#include "device/cuda/context.h"

namespace plimsoll::gpu {

std::unique_ptr<Device> open_cuda_device(std::shared_ptr<Context> context);

}  // namespace plimsoll::gpu
