#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_size.h"

namespace plimsoll {

// Where an image's bytes may come from.
struct MediaPolicy {
  std::filesystem::path allowed_local_path;  // --allowed-local-media-path; empty: no files
  std::vector<std::string> allowed_domains;  // --allowed-media-domains; empty: any
  bool allow_private_addresses = false;      // --allow-private-media-addresses
  int64_t max_file_bytes = 64 * kMiB;        // --max-image-file-size
  std::chrono::milliseconds fetch_timeout = std::chrono::seconds(10);  // --image-fetch-timeout
};

// Whether reading it waits for the network.
bool is_remote_url(std::string_view url);

// The bytes that a data:, http:, https: or file: URL stands for.
//
// `charge` is told the total that will be held, before each allocation, and may throw. A bad URL
// or a failed fetch throws an Error of kind kInvalidInput, whose message can follow "Image 2: ".
// A fetch throws one of kind kUnavailable soon after `is_cancelled` returns true. Either function
// may be empty.
std::string read_image_url(std::string_view url, const MediaPolicy& policy,
                           const std::function<void(int64_t bytes)>& charge,
                           const std::function<bool()>& is_cancelled);

}  // namespace plimsoll
