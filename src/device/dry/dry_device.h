#pragma once

#include <memory>

#include "device/device.h"

namespace plimsoll {

// A device with the sizes of a real one, addresses with nothing behind them, and operations that
// do nothing. Running the real code on it leaves in the ledger what that code would take.
std::unique_ptr<Device> open_dry_device(const Sizing& sizing);

}  // namespace plimsoll
