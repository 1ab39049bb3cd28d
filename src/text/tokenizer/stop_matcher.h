#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

// Cuts streamed text at the first stop string, holding back whatever may still become one.
// The first to be complete wins, and the longest of those that end together, so the result does not
// depend on how the text is cut into pieces.
class StopMatcher {
 public:
  // `stops` must outlive the matcher, and none may be empty.
  StopMatcher(std::span<const std::string> stops, bool include_stop_in_output);

  // Appends to `text` what is safe to show. Returns the index of the stop string that ended the
  // text, if one did; the matcher is then done.
  std::optional<size_t> push(std::string_view piece, std::string& text);
  // Appends what was held back.
  void finish(std::string& text);

 private:
  struct Search {
    std::string_view stop;
    size_t matched_bytes = 0;
    // For each prefix of `stop`, the length of the longest shorter prefix that also ends it.
    std::vector<size_t> borders;

    void advance(char byte);
  };

  void show_up_to(size_t end, std::string& text);

  std::vector<Search> searches_;
  bool include_stop_in_output_;
  std::optional<size_t> found_;
  std::string held_;
  size_t shown_bytes_ = 0;  // of `held_`
};

}  // namespace plimsoll
