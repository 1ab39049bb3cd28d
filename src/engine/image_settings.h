#pragma once

#include <optional>
#include <string_view>

#include "base/json_fwd.h"
#include "image/processor.h"
#include "image/source.h"

namespace plimsoll {

struct ImageSettings {
  bool is_text_only = false;          // --language-model-only
  std::optional<int> most_images;     // in one prompt
  bool refuses_overflow = false;      // instead of scaling down
  int64_t most_pixels = 180'000'000;  // in a file; about where Pillow refuses too
  Rgb background{255, 255, 255};
  MediaPolicy sources;

  bool wants_tower() const { return !is_text_only && most_images != 0; }
};

// These read vLLM's spellings, and throw kInvalidInput for what cannot be honoured. `name` is the
// flag or the field.
ImageOptions read_mm_processor_kwargs(const Json& value, std::string_view name);
std::optional<int> read_limit_mm_per_prompt(const Json& value, std::string_view name);
std::optional<Rgb> read_media_io_kwargs(const Json& value, std::string_view name);
// Whether a value of --image-overflow asks to refuse.
bool parse_image_overflow(std::string_view value);

}  // namespace plimsoll
