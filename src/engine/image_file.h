#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/sha256.h"
#include "image/pixels.h"

namespace plimsoll {

// An image as it came, and what its header says.
struct ImageFile {
  std::string bytes;
  Digest digest{};
  ImageSize size;
  int64_t decoder_bytes = 0;  // beside the pixels
};

// Decodes nothing. Throws kInvalidInput for what is not an image.
std::shared_ptr<const ImageFile> open_image_file(std::string bytes);

// "image 2 (messages[0].content[3])", for the index 1.
std::string image_name(size_t index, std::string_view place);

// Puts the name before any Error of the work.
template <typename Work>
auto naming_image(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

}  // namespace plimsoll
