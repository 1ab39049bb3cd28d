#include "engine/image_settings.h"

#include <cmath>

#include "base/error.h"
#include "base/json.h"

namespace plimsoll {
namespace {

// Calls read(key, value, path) for each member that is not null.
template <typename Read>
void for_each_member(const Json& object, std::string_view name, const Read& read) {
  if (!object.is_object()) fail_input("{} must be a JSON object", name);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) read(key, value, fmt::format("{}.{:.60}", name, key));
  }
}

int64_t read_whole(const Json& value, std::string_view path, int64_t lowest, int64_t highest) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (!(number >= static_cast<double>(lowest) && number <= static_cast<double>(highest)) ||
      number != std::floor(number)) {
    fail_input("{} must be a whole number from {} to {}", path, lowest, highest);
  }
  return static_cast<int64_t>(number);
}

int64_t read_size(const Json& value, std::string_view path) {
  return read_whole(value, path, 1, int64_t{1} << 40);
}

void read_image_options(const Json& object, std::string_view name, ImageOptions& options) {
  for_each_member(
      object, name, [&](std::string_view key, const Json& value, const std::string& path) {
        if (key == "min_pixels") {
          options.min_pixels = read_size(value, path);
        } else if (key == "max_pixels") {
          options.max_pixels = read_size(value, path);
        } else if (key == "shortest_edge") {
          options.shortest_edge = read_size(value, path);
        } else if (key == "longest_edge") {
          options.longest_edge = read_size(value, path);
        } else if (key == "do_image_splitting") {
          if (!value.is_boolean()) fail_input("{} must be true or false", path);
          options.splits = value.get<bool>();
        } else if (key == "size" || key == "images_kwargs") {
          read_image_options(value, path, options);
        } else if (key != "fps" && key != "use_fast") {  // for video, and for Python's processors
          fail_input(
              "{} is not supported; these are: min_pixels, max_pixels, size, do_image_splitting",
              path);
        }
      });
}

}  // namespace

ImageOptions read_mm_processor_kwargs(const Json& value, std::string_view name) {
  ImageOptions options;
  read_image_options(value, name, options);
  return options;
}

std::optional<int> read_limit_mm_per_prompt(const Json& value, std::string_view name) {
  std::optional<int> most_images;
  for_each_member(
      value, name, [&](std::string_view key, const Json& limit, const std::string& path) {
        if (key == "video" || key == "audio") return;  // always refused
        if (key != "image") fail_input("{} is not a kind of input; did you mean 'image'?", path);
        // vLLM's longer form adds sizes for its profiling run, which we have no use for.
        if (limit.is_object() && !limit.contains("count")) return;
        most_images = static_cast<int>(
            read_whole(limit.is_object() ? limit.at("count") : limit, path, 0, 1 << 30));
      });
  return most_images;
}

std::optional<Rgb> read_media_io_kwargs(const Json& value, std::string_view name) {
  std::optional<Rgb> background;
  const auto read_colour = [&](std::string_view key, const Json& colour, const std::string& path) {
    if (key != "rgba_background_color")
      fail_input("{} is not supported; only rgba_background_color is", path);
    if (!colour.is_array() || colour.size() != 3)
      fail_input("{} must list red, green and blue", path);
    const auto channel = [&](int index) {
      return static_cast<uint8_t>(read_whole(colour[index], path, 0, 255));
    };
    background = Rgb{channel(0), channel(1), channel(2)};
  };
  for_each_member(value, name,
                  [&](std::string_view key, const Json& kwargs, const std::string& path) {
                    if (key == "video" || key == "audio") return;
                    if (key != "image")
                      fail_input("{} is not a kind of input; did you mean 'image'?", path);
                    for_each_member(kwargs, path, read_colour);
                  });
  return background;
}

bool parse_image_overflow(std::string_view value) {
  if (value != "scale" && value != "refuse") {
    fail_input("--image-overflow is '{}', but it must be scale or refuse", value);
  }
  return value == "refuse";
}

}  // namespace plimsoll
