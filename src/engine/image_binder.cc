#include "engine/image_binder.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "base/byte_size.h"
#include "base/error.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count == 0 ? "no" : std::to_string(count), noun,
                     count == 1 ? "" : "s");
}

// Where max_tokens is not given, this much of the context is left for the reply.
int usual_reply_tokens(int context_tokens) {
  return std::clamp(context_tokens / 8, 1, 1024);
}

template <typename T>
std::string_view bytes_of(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace

struct ImageBinder::Draft {
  std::shared_ptr<PromptImage> image;
  ImageOptions options;
  ImageLayout unscaled;
};

ImageBinder::ImageBinder(const VisionSpec& vision, const EngineOptions& options,
                         const Tokenizer& tokenizer, ImageRoom room,
                         const Claim& named_images_claim, Charge charge)
    : vision_(vision),
      options_(options),
      tokenizer_(tokenizer),
      room_(room),
      charge_(std::move(charge)),
      named_images_bytes_(named_images_claim.floor_bytes()),
      named_images_(named_images_claim) {}

BoundImages ImageBinder::bind(Request& request) {
  match_placeholders(request);
  if (request.images.empty()) return {};
  std::vector<Draft> drafts;
  drafts.reserve(request.images.size());
  for (ImageInput& input : request.images) {
    const std::string name = image_name(drafts.size(), input.place);
    drafts.push_back(naming_image(name, [&] { return draft_of(input, request, name); }));
  }
  request.images = {};
  BoundImages bound{.charged_bytes = charge_files(drafts)};
  choose_sizes(drafts, request);

  std::vector<TokenId> prompt;
  auto draft = drafts.begin();
  for (const TokenId token : request.prompt) {
    if (token != vision_.placeholder) {
      prompt.push_back(token);
      continue;
    }
    const std::shared_ptr<PromptImage>& image = draft->image;
    naming_image(image->name, [&] { finish(*draft, request.cache_salt); });
    const ImageLayout& layout = image->layout;
    const std::vector<std::vector<TokenId>> marks = marks_of(layout);
    for (int piece = 0; piece <= layout.piece_count; ++piece) {
      prompt.insert(prompt.end(), marks[piece].begin(), marks[piece].end());
      if (piece == layout.piece_count) break;
      bound.pieces.push_back({image, piece, static_cast<int>(prompt.size())});
      prompt.insert(prompt.end(), layout.piece_tokens, vision_.placeholder);
    }
    bound.reports.push_back(
        {image->file->size, layout.scaled, layout.tokens(), draft->unscaled.tokens()});
    ++draft;
  }
  request.prompt = std::move(prompt);
  return bound;
}

void ImageBinder::check_count(int64_t images) const {
  if (const std::optional<int> most = options_.images.most_images; most && images > *most) {
    fail_input("the request has {}, but --limit-mm-per-prompt allows {}", count_of(images, "image"),
               *most);
  }
  if (images > room_.context_tokens) {
    fail(ErrorKind::kDoesNotFit, "the request has {} images, but the context has only {} tokens",
         images, room_.context_tokens);
  }
}

void ImageBinder::match_placeholders(Request& request) const {
  std::vector<TokenId>& prompt = request.prompt;
  if (vision_.video_placeholder && std::ranges::count(prompt, *vision_.video_placeholder) > 0) {
    fail_input(
        "the prompt has the placeholder {}, but video is not supported; send frames as images",
        tokenizer_.token_spelling(*vision_.video_placeholder));
  }
  const auto images = std::ssize(request.images);
  check_count(images);
  const auto placeholders = std::ranges::count(prompt, vision_.placeholder);
  if (placeholders == images) return;
  if (vision_.has_grid_positions && images > 0) {
    // A processor has repeated each placeholder already.
    const auto is_repeated = [&](TokenId one, TokenId next) {
      return one == next && one == vision_.placeholder;
    };
    prompt.erase(std::ranges::unique(prompt, is_repeated).begin(), prompt.end());
    if (std::ranges::count(prompt, vision_.placeholder) == images) return;
  }
  fail_input(
      "the prompt has {} ({}), but the request has {}; {}",
      count_of(placeholders, "image placeholder"), tokenizer_.token_spelling(vision_.placeholder),
      count_of(images, "image"),
      placeholders > images
          ? fmt::format("image {} is missing: send it as an image_url part, or in Python under "
                        "multi_modal_data",
                        images + 1)
          : fmt::format("image {} has no place: put the placeholder into the prompt, or use a "
                        "chat template that writes it",
                        placeholders + 1));
}

ImageBinder::Draft ImageBinder::draft_of(ImageInput& input, const Request& request,
                                         std::string name) {
  auto image = std::make_shared<PromptImage>();
  image->file = file_of(input, request.cache_salt);
  image->name = std::move(name);
  image->background = request.background.value_or(options_.images.background);
  const ImageOptions options = input.options.over(options_.fit.images);
  const ImageLayout unscaled = vision_.processor->lay_out(image->file->size, options);
  return {std::move(image), options, unscaled};
}

std::shared_ptr<const ImageFile> ImageBinder::file_of(ImageInput& input, std::string_view salt) {
  if (!input.file) {
    if (input.id.empty()) fail_input("it has neither data nor an id");
    if (std::shared_ptr<const ImageFile> known = named_images_.find(salt, input.id)) return known;
    fail_input(
        "no image has the id '{:.100}': it was never sent with this cache_salt, was dropped by "
        "reset_mm_cache, or has made way for newer ones (--mm-processor-cache-gb keeps {}); "
        "send the image again with its id",
        input.id, format_byte_size(named_images_bytes_));
  }
  std::shared_ptr<const ImageFile> file = std::move(input.file);
  if (file->size.pixels() > options_.images.most_pixels) {
    fail_input("its header says {} x {} pixels, but --max-image-pixels allows {}; scale it down",
               file->size.width, file->size.height, options_.images.most_pixels);
  }
  // With no room at all, the user has said that ids are not to be kept.
  if (!input.id.empty() && !named_images_.try_keep(salt, input.id, file) &&
      named_images_bytes_ > 0) {
    fail(
        ErrorKind::kDoesNotFit,
        "its file is {}, but images with ids can have {} together; send it without an id, or raise "
        "--mm-processor-cache-gb",
        format_byte_size(std::ssize(file->bytes)), format_byte_size(named_images_bytes_));
  }
  return file;
}

// As one, so that files which can never fit together are not told to try again.
int64_t ImageBinder::charge_files(const std::vector<Draft>& drafts) const {
  constexpr int64_t kBookkeepingBytes = 2 * kKiB;
  int64_t bytes = std::ssize(drafts) * kBookkeepingBytes;
  std::set<const ImageFile*> counted;
  for (const Draft& draft : drafts) {
    const ImageFile& file = *draft.image->file;
    if (counted.insert(&file).second) bytes += static_cast<int64_t>(file.bytes.capacity());
  }
  const auto charge = std::make_shared<const Reservation>(charge_(bytes, "the images' files"));
  for (const Draft& draft : drafts) draft.image->charge = charge;
  return bytes;
}

std::vector<std::vector<TokenId>> ImageBinder::marks_of(const ImageLayout& layout) const {
  std::vector<std::vector<TokenId>> marks;
  for (const std::string& text : vision_.processor->marks(layout)) {
    marks.push_back(text.empty() ? std::vector<TokenId>() : tokenizer_.encode(text, false));
  }
  return marks;
}

// Gives all images' tokens, with their marks.
int64_t ImageBinder::lay_out_all(std::vector<Draft>& drafts, int most_tokens) const {
  std::map<std::vector<std::string>, int64_t> known_mark_tokens;
  int64_t tokens = 0;
  for (Draft& draft : drafts) {
    ImageLayout& layout = draft.image->layout;
    layout = vision_.processor->lay_out_within(draft.image->file->size, draft.options, most_tokens);
    const auto [known, is_new] = known_mark_tokens.try_emplace(vision_.processor->marks(layout));
    if (is_new) {
      for (const std::vector<TokenId>& mark : marks_of(layout)) known->second += std::ssize(mark);
    }
    tokens += layout.tokens() + known->second;
  }
  return tokens;
}

// The largest images give way first, down to one size for all of them.
void ImageBinder::choose_sizes(std::vector<Draft>& drafts, const Request& request) const {
  const SamplingParams& sampling = request.sampling;
  const bool may_scale = !options_.images.refuses_overflow;
  const int64_t text_tokens = std::ssize(request.prompt) - std::ssize(drafts);
  const int least_reply_tokens = sampling.max_tokens.value_or(std::max(sampling.min_tokens, 1));
  const int reply_tokens =
      sampling.max_tokens || !may_scale
          ? least_reply_tokens
          : std::max(least_reply_tokens, usual_reply_tokens(room_.context_tokens));
  const int64_t room_tokens = room_.context_tokens - text_tokens - reply_tokens;

  int64_t tokens =
      lay_out_all(drafts, may_scale ? room_.image_tokens : std::numeric_limits<int>::max());
  if (may_scale && tokens > room_tokens) {
    int low = 1;
    for (int high = room_.image_tokens - 1; low < high;) {
      const int middle = (low + high + 1) / 2;
      if (lay_out_all(drafts, middle) <= room_tokens) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    tokens = lay_out_all(drafts, low);
  }
  if (text_tokens + tokens + least_reply_tokens <= room_.context_tokens) return;
  fail(ErrorKind::kDoesNotFit,
       "this model's maximum context length is {} tokens, but the request needs {}: {} of text, {} "
       "for {}{}, and {} for the reply; {}",
       room_.context_tokens, text_tokens + tokens + least_reply_tokens, text_tokens, tokens,
       count_of(std::ssize(drafts), "image"), may_scale ? " at the smallest size" : "",
       least_reply_tokens,
       may_scale ? "shorten the text, lower max_tokens or send fewer images"
                 : "lower max_pixels, or let the images be scaled with --image-overflow scale");
}

void ImageBinder::finish(Draft& draft, std::string_view salt) const {
  PromptImage& image = *draft.image;
  const ImageFile& file = *image.file;
  const ImageLayout& layout = image.layout;
  if (layout.tokens() > room_.image_tokens) {
    fail(ErrorKind::kDoesNotFit,
         "its {} x {} pixels make {} tokens, but the plan allows an image {}; lower max_pixels, or "
         "let it be scaled with --image-overflow scale",
         file.size.width, file.size.height, layout.tokens(), room_.image_tokens);
  }
  image.decoding_bytes =
      HostBuffer::bytes_for(rgb_bytes(file.size)) +
      std::max(file.decoder_bytes,
               HostBuffer::bytes_for(layout.pixel_bytes()) +
                   HostBuffer::bytes_for(vision_.processor->work_bytes(file.size, layout)));
  if (image.decoding_bytes > room_.decoding_bytes) {
    fail(ErrorKind::kDoesNotFit,
         "decoding its {} x {} pixels takes {}, but images can have {} of the host's memory; scale "
         "it down before sending it, or raise the host's limit",
         file.size.width, file.size.height, format_byte_size(image.decoding_bytes),
         format_byte_size(room_.decoding_bytes));
  }
  image.key =
      sha256_of_parts({bytes_of(file.digest), bytes_of(layout), bytes_of(image.background), salt});
}

}  // namespace plimsoll
