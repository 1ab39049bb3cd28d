#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "server/reading.h"
#include "server/request_memory.h"

namespace plimsoll {

bool waits_for_network(std::span<const ImagePart> images);

// Turns URLs into files. Each URL's charge is released, and its file's is added.
void load_images(std::span<ImagePart> images, const MediaPolicy& policy, RequestMemory& memory,
                 const std::function<bool()>& is_cancelled);

// Releases the files' charge, since the engine makes its own.
std::vector<ImageInput> take_images(std::span<ImagePart> images, RequestMemory& memory);

}  // namespace plimsoll
