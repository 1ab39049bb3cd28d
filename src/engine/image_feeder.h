#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/thread_pool.h"
#include "engine/inbox.h"
#include "engine/prompt_image.h"

namespace plimsoll {

// Has the images that the scheduler wants decoded and cut, in its order, as far as a claim allows.
// It belongs to the step thread, which it wakes with a letter when one is done.
class ImageFeeder {
 public:
  struct Failure {
    int64_t owner = 0;
    Error error;
  };

  // The claim is promised whole, and holds any one image that was accepted.
  ImageFeeder(std::shared_ptr<const ImageProcessor> processor, const Claim& claim,
              std::shared_ptr<Inbox> inbox);
  ~ImageFeeder();

  // Sets PromptImage::pieces for those that are done, and reports those that have failed.
  std::vector<Failure> collect();
  // Drops the pixels of all others.
  void want(std::span<const std::shared_ptr<PromptImage>> images);

  bool is_busy() const;
  int64_t decoded_images() const { return decoded_images_; }

 private:
  struct Decoding;

  bool try_start(const std::shared_ptr<PromptImage>& image);
  void drop_all_but(std::span<const std::shared_ptr<PromptImage>> images);

  const std::shared_ptr<const ImageProcessor> processor_;
  const Claim& claim_;
  const std::shared_ptr<Inbox> inbox_;
  std::vector<std::unique_ptr<Decoding>> decodings_;
  int64_t decoded_images_ = 0;
  std::optional<ThreadPool> threads_;  // from the first image on; last, so that it ends first
};

}  // namespace plimsoll
