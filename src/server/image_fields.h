#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request.h"
#include "server/fields.h"
#include "server/reading.h"

namespace plimsoll {

// Whether a part of this type is an image. Throws for video and audio.
bool is_image_type(std::string_view type, std::string_view path);

// Adds the part to reading.images.
void read_image_part(Fields& part, std::string path, Reading& reading);

// `images`, which a prompt has in place of parts.
void read_prompt_images(Fields& fields, Reading& reading);

// mm_processor_kwargs, which goes under each image's own options, and media_io_kwargs, whose
// background is the result.
std::optional<Rgb> read_image_settings(Fields& fields, Reading& reading);

}  // namespace plimsoll
