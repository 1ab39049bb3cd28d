#pragma once

#include <functional>
#include <vector>

#include "engine/engine_options.h"
#include "engine/generation.h"
#include "engine/named_images.h"
#include "engine/prompt_image.h"
#include "engine/request.h"
#include "models/vision_spec.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

struct BoundImages {
  std::vector<PromptPiece> pieces;
  std::vector<ImageReport> reports;
  int64_t charged_bytes = 0;
};

// What a plan allows.
struct ImageRoom {
  int context_tokens = 0;
  int image_tokens = 0;
  int64_t decoding_bytes = 0;
};

// Ties a request's images to the placeholders of its prompt, and decides their sizes from their
// headers. The result depends only on the plan and the request. Any thread may use it.
class ImageBinder {
 public:
  using Charge = std::function<Reservation(int64_t bytes, std::string_view what)>;

  // What it refers to outlives it.
  ImageBinder(const VisionSpec& vision, const EngineOptions& options, const Tokenizer& tokenizer,
              ImageRoom room, const Claim& named_images_claim, Charge charge);

  // Takes the images out of the request, and puts their tokens into its prompt.
  BoundImages bind(Request& request);
  void check_count(int64_t images) const;
  void forget_ids() { named_images_.forget_all(); }

 private:
  struct Draft;

  void match_placeholders(Request& request) const;
  Draft draft_of(ImageInput& input, const Request& request, std::string name);
  std::shared_ptr<const ImageFile> file_of(ImageInput& input, std::string_view salt);
  int64_t charge_files(const std::vector<Draft>& drafts) const;
  std::vector<std::vector<TokenId>> marks_of(const ImageLayout& layout) const;
  int64_t lay_out_all(std::vector<Draft>& drafts, int most_tokens) const;
  void choose_sizes(std::vector<Draft>& drafts, const Request& request) const;
  void finish(Draft& draft, std::string_view salt) const;

  const VisionSpec& vision_;
  const EngineOptions& options_;
  const Tokenizer& tokenizer_;
  const ImageRoom room_;
  const Charge charge_;
  const int64_t named_images_bytes_;
  NamedImages named_images_;
};

}  // namespace plimsoll
