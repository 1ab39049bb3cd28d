#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace plimsoll {

// Cuts streamed text at the first stop string, holding back whatever may still become one.
class StopMatcher {
 public:
  // `stops` must outlive the matcher, and none may be empty.
  StopMatcher(std::span<const std::string> stops, bool include_stop_in_output);

  // Appends to `text` what is safe to show. Returns the index of the stop string that ended the
  // text, if one did; the matcher is then done.
  std::optional<size_t> push(std::string_view piece, std::string& text);
  // Appends what was held back.
  void finish(std::string& text);
};

}  // namespace plimsoll
