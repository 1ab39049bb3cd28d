#pragma once

#include <memory>

#include "device/cpu/exchange.h"
#include "device/cpu/processor.h"
#include "device/device.h"

namespace plimsoll::cpu {

int64_t stream_storage_bytes(const BatchLimits& limits);
// Its steps run inside launch(). `exchange` is null unless the device is a rank.
std::unique_ptr<Stream> open_stream(const Processor& processor, const BatchLimits& limits,
                                    std::byte* storage, Exchange* exchange);

}  // namespace plimsoll::cpu
