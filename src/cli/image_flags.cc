#include "cli/image_flags.h"

#include <cmath>
#include <limits>

#include "base/json.h"

namespace plimsoll {

void add_image_flags(FlagSet& command, EngineOptions& engine) {
  ImageSettings& images = engine.images;
  MediaPolicy& sources = images.sources;
  FlagGroup flags(command, "Images");
  const auto json = [&](Text name, Text help, auto use) {
    flags.value(name, "JSON", help,
                [=](Text text) { use(parse_json(parse_json_object(text), name), name); });
  };
  json("mm-processor-kwargs", "Sizes of images, such as {\"max_pixels\": 1003520}",
       [&](const Json& value, Text name) {
         engine.fit.images = read_mm_processor_kwargs(value, name);
       });
  json("limit-mm-per-prompt", "Most images in a prompt, such as {\"image\": 4} (default: any)",
       [&](const Json& value, Text name) {
         images.most_images = read_limit_mm_per_prompt(value, name);
       });
  json("media-io-kwargs", "The colour behind what is transparent (default: white)",
       [&](const Json& value, Text name) {
         images.background = read_media_io_kwargs(value, name).value_or(images.background);
       });
  flags.toggle("language-model-only", "Load no vision tower, and refuse images",
               images.is_text_only);
  flags.value("image-overflow", "scale|refuse", "For an image that does not fit (default: scale)",
              [&](Text text) { images.refuses_overflow = parse_image_overflow(text); });
  flags.value("mm-processor-cache-gb", "GIB", "Host memory for the files of images that have ids",
              [&](Text text) { engine.fit.named_images_bytes = parse_gibibytes(text, 1024); });
  flags.count("max-image-pixels",
              fmt::format("Most pixels in a file (default: {})", images.most_pixels),
              images.most_pixels, 1, std::numeric_limits<int>::max());
  flags.size("max-image-file-size",
             fmt::format("Largest file behind a URL (default: {})",
                         format_byte_size(sources.max_file_bytes)),
             sources.max_file_bytes, kKiB, 2 * kGiB);
  flags.value(
      "image-fetch-timeout", "SECONDS", "Longest wait for one URL (default: 10)", [&](Text text) {
        sources.fetch_timeout =
            std::chrono::milliseconds(std::llround(1000 * parse_number(text, 0.001, kMostSeconds)));
      });
  flags.text("allowed-local-media-path", "FOLDER", "Read file: URLs that lie under this",
             sources.allowed_local_path);
  flags.names("allowed-media-domains", "HOST...", "Fetch only from these (default: any)",
              sources.allowed_domains);
  flags.toggle("allow-private-media-addresses", "Fetch from private and loopback addresses too",
               sources.allow_private_addresses);
}

}  // namespace plimsoll
