#include "device/device.h"

#include "base/error.h"

namespace plimsoll {

std::unique_ptr<PictureDecoder> Device::open_picture_decoder() {
  fail(ErrorKind::kNotFound, "{} has no JPEG decoder", sizing().traits().name);
}

std::string Device::open_meeting(const Split& /*split*/) {
  fail(ErrorKind::kInternal, "{} cannot be a rank", sizing().traits().name);
}

void Device::join(const Shard& shard, const std::string& /*meeting*/,
                  std::span<std::byte> /*scratch*/) {
  Device::open_meeting(shard.split);
}

}  // namespace plimsoll
