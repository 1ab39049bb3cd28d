#include "device/picture_decoder.h"

#include "base/error.h"
#include "device/device.h"

namespace plimsoll {

std::unique_ptr<PictureDecoder> Device::open_picture_decoder() {
  fail(ErrorKind::kNotFound, "{} has no JPEG decoder", sizing().traits().name);
}

std::optional<SlotNeed> slot_need(std::string_view, int64_t) {
  return std::nullopt;
}

}  // namespace plimsoll
