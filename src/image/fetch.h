#pragma once

#include <functional>
#include <string_view>

#include "image/address.h"
#include "image/file_buffer.h"
#include "image/source.h"

namespace plimsoll::image {

inline constexpr int kMostRedirects = 5;

// `is_public` judges every address before a socket is opened for it, unless the policy allows
// private ones.
void fetch_url(std::string_view url_text, const MediaPolicy& policy,
               const std::function<bool()>& is_cancelled, FileBuffer& file,
               bool (*is_public)(const sockaddr&) = is_public_address);

}  // namespace plimsoll::image
