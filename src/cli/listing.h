#pragma once

#include <charconv>
#include <optional>
#include <string>

#include "engine/neighbours/neighbours.h"

namespace plimsoll {

inline constexpr std::string_view kUnixScheme = "unix:";

inline std::optional<int> port_of(const EngineListing& listing) {
  if (listing.url.starts_with(kUnixScheme)) return std::nullopt;
  const std::string& url = listing.url;
  int port = 0;
  std::from_chars(url.data() + (url.rfind(':') + 1), url.data() + url.size(), port);
  return port > 0 ? std::optional(port) : std::nullopt;
}

// A server's port, or "unix:" and its socket's path.
inline std::optional<std::string> address_of(const EngineListing& listing) {
  if (listing.url.starts_with(kUnixScheme)) return listing.url;
  const std::optional<int> port = port_of(listing);
  return port ? std::optional(std::to_string(*port)) : std::nullopt;
}

// A server lists its language model and its model repository apart.
inline bool is_one_server(const Neighbour& one, const Neighbour& other) {
  return one.listing.pid == other.listing.pid && !one.listing.url.empty() &&
         one.listing.url == other.listing.url;
}

inline bool is_answering(const Neighbour& neighbour) {
  return neighbour.listing.state != kNotAnswering;
}

}  // namespace plimsoll
