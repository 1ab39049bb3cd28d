#include "engine/image_file.h"

#include "image/decode.h"

namespace plimsoll {

std::shared_ptr<const ImageFile> open_image_file(std::string bytes) {
  const ImageHeader header = probe_image(bytes);
  const Digest digest = sha256_of_parts({bytes});
  return std::make_shared<const ImageFile>(
      ImageFile{std::move(bytes), digest, header.size, header.work_bytes});
}

std::string image_name(size_t index, std::string_view place) {
  return place.empty() ? fmt::format("image {}", index + 1)
                       : fmt::format("image {} ({})", index + 1, place);
}

}  // namespace plimsoll
