#pragma once

#include <memory>

#include "device/cuda/communicators.h"

namespace plimsoll::gpu {

// `communicators` is null unless the device is a rank.
std::unique_ptr<Stream> open_cuda_stream(const Context& context, const StreamSpec& spec,
                                         std::byte* storage, int steps_in_flight,
                                         const Communicators* communicators);

}  // namespace plimsoll::gpu
