#include "image/source.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "image/data_url.h"
#include "image/excerpt.h"
#include "image/fetch.h"
#include "image/file_url.h"

namespace plimsoll {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

bool has_scheme(std::string_view url, std::string_view scheme) {
  return lower_case(url.substr(0, scheme.size())) == scheme;
}

}  // namespace

bool is_remote_url(std::string_view url) {
  url = trimmed(url);
  return has_scheme(url, "http:") || has_scheme(url, "https:");
}

std::string read_image_url(std::string_view url, const MediaPolicy& policy,
                           const std::function<void(int64_t bytes)>& charge,
                           const std::function<bool()>& is_cancelled) {
  constexpr std::string_view kData = "data:";
  constexpr std::string_view kFile = "file:";
  url = trimmed(url);
  image::FileBuffer file(policy.max_file_bytes, charge);
  if (has_scheme(url, kData)) {
    image::read_data_url(url.substr(kData.size()), file);
  } else if (has_scheme(url, kFile)) {
    image::read_file_url(url.substr(kFile.size()), policy.allowed_local_path, file);
  } else if (is_remote_url(url)) {
    image::fetch_url(url, policy, is_cancelled, file);
  } else if (url.empty()) {
    fail_input("the URL is empty");
  } else {
    fail_input(
        "the URL must begin with \"data:image/...;base64,\", \"https://\", \"http://\" or "
        "\"file://\", and this one begins \"{}\"",
        image::excerpt(url.substr(0, std::min<size_t>(url.find(':'), 23) + 1)));
  }
  return file.take();
}

}  // namespace plimsoll
