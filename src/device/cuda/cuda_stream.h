#pragma once

#include <memory>

#include "device/cuda/context.h"

namespace plimsoll::gpu {

std::unique_ptr<Stream> open_cuda_stream(const Context& context, const StreamSpec& spec,
                                         std::byte* storage, int steps_in_flight);

}  // namespace plimsoll::gpu
