#include "engine/image_feeder.h"

#include <algorithm>
#include <atomic>

#include "base/refusals.h"
#include "image/decode.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

constexpr int kMostThreads = 16;

}  // namespace

struct ImageFeeder::Decoding {
  // On a thread of the pool.
  void run(const ImageProcessor& processor) {
    try {
      const ImageFile& file = *image->file;
      const HostBuffer picture(rgb_bytes(file.size));
      decode_image(file.bytes, image->background, picture.as<uint8_t>());
      const HostBuffer work(processor.work_bytes(file.size, image->layout));
      processor.cut(
          {picture.as<uint8_t>().data(), file.size, int64_t{file.size.width} * kRgbPixelBytes},
          image->layout, pieces.emplace(image->layout.pixel_bytes()).as<uint8_t>(),
          work.as<std::byte>());
    } catch (const Error& cause) {
      error.emplace(cause.kind(), fmt::format("{}: {}", image->name, cause.what()));
    } catch (const std::exception& cause) {
      error.emplace(ErrorKind::kUnavailable,
                    fmt::format("{} cannot be decoded: {}", image->name, cause_of(cause)));
    }
    is_done = true;
  }

  Reservation charge;
  std::shared_ptr<PromptImage> image;
  std::optional<HostBuffer> pieces;
  std::optional<Error> error;
  std::atomic<bool> is_done = false;
  bool is_collected = false;
};

ImageFeeder::ImageFeeder(std::shared_ptr<const ImageProcessor> processor, const Claim& claim,
                         std::shared_ptr<Inbox> inbox)
    : processor_(std::move(processor)), claim_(claim), inbox_(std::move(inbox)) {}

ImageFeeder::~ImageFeeder() = default;

std::vector<ImageFeeder::Failure> ImageFeeder::collect() {
  std::vector<Failure> failures;
  for (const std::unique_ptr<Decoding>& decoding : decodings_) {
    if (decoding->is_collected || !decoding->is_done) continue;
    decoding->is_collected = true;
    PromptImage& image = *decoding->image;
    if (decoding->error) {
      failures.push_back({image.owner, *decoding->error});
    } else if (decoding->pieces) {
      image.pieces = decoding->pieces->as<uint8_t>().data();
      PLIMSOLL_CHECK(
          decoding->charge.try_resize(HostBuffer::bytes_for(image.layout.pixel_bytes())));
      ++decoded_images_;
    }
  }
  return failures;
}

void ImageFeeder::want(std::span<const std::shared_ptr<PromptImage>> images) {
  drop_all_but(images);
  for (const std::shared_ptr<PromptImage>& image : images) {
    const auto is_of_image = [&](const auto& decoding) { return decoding->image == image; };
    if (std::ranges::any_of(decodings_, is_of_image) || try_start(image)) continue;
    // Later images may wait for the first, so they must not keep it from its room.
    if (image == images.front() && !is_busy()) {
      drop_all_but({});
      PLIMSOLL_CHECK(try_start(image));
    }
    return;
  }
}

bool ImageFeeder::is_busy() const {
  return !std::ranges::all_of(decodings_,
                              [](const auto& decoding) { return decoding->is_collected; });
}

bool ImageFeeder::try_start(const std::shared_ptr<PromptImage>& image) {
  // One core is left to the step thread and the network.
  if (!threads_)
    threads_.emplace(std::clamp(usable_core_count() - 1, 1, kMostThreads), kMostThreads);
  const auto is_running = [](const auto& decoding) { return !decoding->is_collected; };
  if (std::ranges::count_if(decodings_, is_running) >= threads_->thread_count()) return false;
  std::optional<Reservation> charge = claim_.try_reserve(Account::kImages, image->decoding_bytes);
  if (!charge) return false;

  // It is listed only once it runs, since one that never ends would be waited for.
  decodings_.reserve(decodings_.size() + 1);
  auto owned = std::make_unique<Decoding>();
  Decoding* const decoding = owned.get();
  decoding->charge = std::move(*charge);
  decoding->image = image;
  PLIMSOLL_CHECK(threads_->try_submit([this, decoding] {
    decoding->run(*processor_);
    inbox_->wake_reader();
  }));
  decodings_.push_back(std::move(owned));
  return true;
}

void ImageFeeder::drop_all_but(std::span<const std::shared_ptr<PromptImage>> images) {
  std::erase_if(decodings_, [&](const std::unique_ptr<Decoding>& decoding) {
    if (!decoding->is_collected || std::ranges::count(images, decoding->image) > 0) return false;
    decoding->image->pieces = nullptr;
    return true;
  });
}

}  // namespace plimsoll
