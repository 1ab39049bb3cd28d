#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

namespace plimsoll::reply {

inline constexpr std::string_view kCallStart = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";
inline constexpr std::string_view kPythonTag = "<|python_tag|>";
inline constexpr std::string_view kFunctionStart = "<function=";
inline constexpr std::string_view kFunctionEnd = "</function>";
inline constexpr std::string_view kParameterStart = "<parameter=";
inline constexpr std::string_view kParameterEnd = "</parameter>";
inline constexpr std::string_view kKeyStart = "<arg_key>";
inline constexpr std::string_view kKeyEnd = "</arg_key>";
inline constexpr std::string_view kValueStart = "<arg_value>";
inline constexpr std::string_view kValueEnd = "</arg_value>";

inline constexpr std::string_view kSpaces = " \n\r\t";

// A longer run of spaces is text, and not padding around a mark.
inline constexpr size_t kMaxPaddingBytes = 256;

inline bool is_space(char byte) {
  return kSpaces.find(byte) != std::string_view::npos;
}

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

// Finds marks in a stream of bytes. No mark may have a mark's first byte further in.
class MarkMatcher {
 public:
  // Returns the mark that `byte` completes, if any. Bytes that prove to be text go to `on_text`.
  template <typename OnText>
  std::string_view put(char byte, std::span<const std::string_view> marks, OnText on_text) {
    while (true) {
      for (const std::string_view mark : marks) {
        if (mark.size() > held_.size() && mark[held_.size()] == byte && mark.starts_with(held_)) {
          const bool is_whole = held_.size() + 1 == mark.size();
          held_ = mark.substr(0, is_whole ? 0 : held_.size() + 1);
          return is_whole ? mark : std::string_view();
        }
      }
      if (held_.empty()) break;
      flush(on_text);
    }
    on_text(byte);
    return {};
  }

  template <typename OnText>
  void flush(OnText on_text) {
    const std::string_view text = held_;
    held_ = {};
    for (const char byte : text) on_text(byte);
  }

  bool is_idle() const { return held_.empty(); }

 private:
  std::string_view held_;  // the start of a mark
};

// Writes text, but holds spaces back until something follows them.
class PaddedText {
 public:
  void put(char byte, std::string& out) {
    if (is_space(byte) && spaces_.size() < kMaxPaddingBytes) {
      spaces_ += byte;
      return;
    }
    flush(out);
    out += byte;
    has_text_ = true;
  }

  void flush(std::string& out) {
    out += spaces_;
    spaces_.clear();
  }

  void drop_spaces() { spaces_.clear(); }
  bool has_text() const { return has_text_; }

 private:
  std::string spaces_;
  bool has_text_ = false;
};

}  // namespace plimsoll::reply
