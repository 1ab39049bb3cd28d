#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "engine/request.h"
#include "server/api_options.h"
#include "server/chat_style.h"
#include "server/common/ignored_fields.h"
#include "server/common/json_shape.h"

namespace plimsoll {

// Adds to a request's charge, or throws. `what` names the need in the error.
using AddCharge = std::function<void(int64_t bytes, std::string_view what)>;

// An image of a request. It has a URL until that has been read, or only an id.
struct ImagePart {
  std::string url;
  ImageInput input;
};

// What the readers of one request's fields share.
struct Reading {
  // These charge for their results. `field` names the value in errors.
  Json parse(std::string_view text, std::string_view field);
  std::string print(const Json& value, std::string_view field) const;

  const ApiOptions& options;
  const ChatStyle& style;
  // Lends its special tokens to a request's own template. It is there if those are trusted.
  const ChatTemplate* base_template = nullptr;
  int vocabulary_size = 0;
  AddCharge charge;  // for memory beyond the body's tree
  JsonShape shape;   // of the body, and of what parse() has made since
  IgnoredFields ignored{options.is_strict};
  std::vector<ImagePart> images;
};

// The most heap memory that printing `value` takes.
int64_t printing_bytes_bound(const Json& value);

}  // namespace plimsoll
