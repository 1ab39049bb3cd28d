#pragma once

#include <charconv>
#include <optional>

#include "engine/neighbours/neighbours.h"

namespace plimsoll {

inline std::optional<int> port_of(const EngineListing& listing) {
  const std::string& url = listing.url;
  int port = 0;
  std::from_chars(url.data() + (url.rfind(':') + 1), url.data() + url.size(), port);
  return port > 0 ? std::optional(port) : std::nullopt;
}

inline bool is_answering(const Neighbour& neighbour) {
  return neighbour.listing.state != kNotAnswering;
}

}  // namespace plimsoll
