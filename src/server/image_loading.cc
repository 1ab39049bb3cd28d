#include "server/image_loading.h"

#include <algorithm>

#include "image/source.h"

namespace plimsoll {
namespace {

int64_t held_bytes(const ImageInput& image) {
  return image.file ? static_cast<int64_t>(image.file->bytes.capacity()) : 0;
}

}  // namespace

bool waits_for_network(std::span<const ImagePart> images) {
  return std::ranges::any_of(images, is_remote_url, &ImagePart::url);
}

void load_images(std::span<ImagePart> images, const MediaPolicy& policy, RequestMemory& memory,
                 const std::function<bool()>& is_cancelled) {
  for (size_t index = 0; index < images.size(); ++index) {
    ImagePart& image = images[index];
    if (image.url.empty()) continue;
    if (is_cancelled())
      fail(ErrorKind::kUnavailable, "the request ended before its images were read");
    int64_t charged_bytes = 0;
    const auto charge = [&](int64_t bytes) {
      if (bytes > charged_bytes) {
        memory.add(bytes - charged_bytes, "its file");
      } else {
        memory.release(charged_bytes - bytes);
      }
      charged_bytes = bytes;
    };
    naming_image(image_name(index, image.input.place), [&] {
      image.input.file = open_image_file(read_image_url(image.url, policy, charge, is_cancelled));
      charge(held_bytes(image.input));
    });
    memory.release(std::ssize(std::exchange(image.url, {})));
  }
}

std::vector<ImageInput> take_images(std::span<ImagePart> images, RequestMemory& memory) {
  std::vector<ImageInput> inputs;
  inputs.reserve(images.size());
  for (ImagePart& image : images) {
    memory.release(held_bytes(image.input));
    inputs.push_back(std::move(image.input));
  }
  return inputs;
}

}  // namespace plimsoll
