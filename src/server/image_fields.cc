#include "server/image_fields.h"

#include "base/json.h"
#include "engine/image_settings.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

// Callers put these beside the URL or beside its object, and either is obeyed.
void read_hints(Fields& fields, ImageInput& image, Reading& reading) {
  if (const std::optional<int> pixels = fields.integer("min_pixels", 1))
    image.options.min_pixels = pixels;
  if (const std::optional<int> pixels = fields.integer("max_pixels", 1))
    image.options.max_pixels = pixels;
  if (std::optional<std::string> id = fields.string("uuid")) image.id = std::move(*id);
  if (fields.one_of("detail", {"auto", "low", "high", "original"}) == "low") {
    reading.ignored.add(fields.path_of("detail"), "has no effect: set max_pixels");
  }
}

template <typename Read>
auto read_object(Fields& fields, std::string_view name, const Read& read) {
  const Json* const value = fields.find(name);
  try {
    return read(value != nullptr ? *value : Json::object(), name);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), std::string(name));
  }
}

}  // namespace

bool is_image_type(std::string_view type, std::string_view path) {
  for (const std::string_view kind : {"video", "audio"}) {
    if (type.find(kind) == std::string_view::npos) continue;
    refuse_field(path, fmt::format("has the type '{:.40}', but {} is not supported: only text and "
                                   "images are read",
                                   type, kind));
  }
  return type == "image_url" || type == "input_image" || type == "image";
}

void read_image_part(Fields& part, std::string path, Reading& reading) {
  constexpr int64_t kPartBytes = kKiB;
  reading.charge(kPartBytes, path);
  ImagePart image;
  image.input.options = read_object(part, "mm_processor_kwargs", read_mm_processor_kwargs);
  read_hints(part, image.input, reading);
  const std::string_view name = part.peek("image") != nullptr ? "image" : "image_url";
  Json* const source = part.find(name);
  if (source != nullptr && source->is_object()) {
    Fields inner(*source, part.path_of(name));
    read_hints(inner, image.input, reading);
    image.url = inner.string("url").value_or("");
    inner.finish(reading.ignored);
  } else if (source != nullptr) {
    image.url = take_string(*source, part.path_of(name));
  }
  // The template never sees it.
  reading.shape.string_bytes -= std::ssize(image.url);
  image.input.place = std::move(path);
  reading.images.push_back(std::move(image));
}

void read_prompt_images(Fields& fields, Reading& reading) {
  Json* const images = fields.find_array("images");
  for (size_t at = 0; images != nullptr && at < images->size(); ++at) {
    const std::string path = fmt::format("images[{}]", at);
    Fields part((*images)[at], path);
    part.one_of("type", {"image_url"});
    read_image_part(part, path, reading);
    part.finish(reading.ignored);
  }
}

std::optional<Rgb> read_image_settings(Fields& fields, Reading& reading) {
  const ImageOptions options = read_object(fields, "mm_processor_kwargs", read_mm_processor_kwargs);
  for (ImagePart& image : reading.images) image.input.options = image.input.options.over(options);
  return read_object(fields, "media_io_kwargs", read_media_io_kwargs);
}

}  // namespace plimsoll
