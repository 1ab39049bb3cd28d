#pragma once

#include <memory>
#include <string>

#include "engine/image_file.h"
#include "image/processor.h"
#include "memory/ledger.h"

namespace plimsoll {

// One image of one request. It holds only its file until the scheduler asks for its pixels.
struct PromptImage {
  std::shared_ptr<const Reservation> charge;  // for all of its request's files
  std::shared_ptr<const ImageFile> file;
  std::string name;  // for errors
  Rgb background;
  ImageLayout layout;
  Digest key{};                // of all that decides its tokens
  int64_t decoding_bytes = 0;  // the peak on the way to the pieces, which it includes

  // The step thread's.
  int64_t owner = 0;                // a SequenceId of its request
  const uint8_t* pieces = nullptr;  // while they are decoded
};

// A run of a prompt's tokens that stands for one piece of an image.
struct PromptPiece {
  std::shared_ptr<PromptImage> image;
  int index = 0;
  int first_token = 0;

  int tokens() const { return image->layout.piece_tokens; }
  int end_token() const { return first_token + tokens(); }
};

}  // namespace plimsoll
