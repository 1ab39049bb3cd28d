#include "device/device.h"

#include "base/error.h"

namespace plimsoll {

std::unique_ptr<PictureDecoder> Device::open_picture_decoder() {
  fail(ErrorKind::kNotFound, "{} has no JPEG decoder", sizing().traits().name);
}

}  // namespace plimsoll
