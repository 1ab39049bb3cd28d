#include "image/data_url.h"

#include <array>

#include "base/ascii.h"
#include "base/error.h"
#include "image/excerpt.h"

namespace plimsoll::image {
namespace {

constexpr uint8_t kSpace = 64;
constexpr uint8_t kPadding = 65;
constexpr uint8_t kInvalid = 66;

// Both alphabets.
constexpr std::array<uint8_t, 256> kDigits = [] {
  constexpr std::string_view kShared =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  std::array<uint8_t, 256> digits{};
  digits.fill(kInvalid);
  for (size_t value = 0; value < kShared.size(); ++value) {
    digits[kShared[value]] = static_cast<uint8_t>(value);
  }
  digits['+'] = digits['-'] = 62;
  digits['/'] = digits['_'] = 63;
  digits['='] = kPadding;
  for (const char space : std::string_view(" \t\n\f\r")) digits[space] = kSpace;
  return digits;
}();

uint32_t digit_of(char letter) {
  return kDigits[static_cast<uint8_t>(letter)];
}

class Base64Reader {
 public:
  explicit Base64Reader(std::string_view text) : text_(text) {}

  bool is_done() const { return position_ == text_.size(); }

  // Writes up to three bytes, and returns how many.
  int read_group(char* to) {
    uint32_t group = 0;
    const int digits = read_plain_group(group) ? 4 : read_odd_group(group);
    to[0] = static_cast<char>(group >> 16);
    to[1] = static_cast<char>(group >> 8);
    to[2] = static_cast<char>(group);
    return digits * 6 / 8;
  }

 private:
  bool read_plain_group(uint32_t& group) {
    if (text_.size() - position_ < 4) return false;
    const char* const letters = text_.data() + position_;
    const std::array digits = {digit_of(letters[0]), digit_of(letters[1]), digit_of(letters[2]),
                               digit_of(letters[3])};
    if ((digits[0] | digits[1] | digits[2] | digits[3]) >= kSpace) return false;
    group = digits[0] << 18 | digits[1] << 12 | digits[2] << 6 | digits[3];
    position_ += 4;
    return true;
  }

  // One with spaces or escapes in it, or the last. Returns its count of digits.
  int read_odd_group(uint32_t& group) {
    int digits = 0;
    bool is_padded = false;
    while (digits < 4 && !is_done()) {
      const size_t start = position_;
      const std::optional<char> escaped = percent_escape(text_.substr(start));
      position_ += escaped ? 3 : 1;
      const uint32_t digit = digit_of(escaped.value_or(text_[start]));
      if (digit == kInvalid || (digit < kSpace && is_padded)) {
        fail_input("the data: URL is not valid base64: it has \"{}\" at offset {}{}",
                   excerpt(text_.substr(start, position_ - start)), start,
                   is_padded ? ", after its padding" : "");
      }
      is_padded = is_padded || digit == kPadding;
      if (digit < kSpace) group |= digit << (18 - 6 * digits++);
    }
    if (digits == 1) fail_input("the data: URL is not valid base64: it ends within a byte");
    return digits;
  }

  std::string_view text_;
  size_t position_ = 0;
};

bool says_base64(std::string_view media_type) {
  constexpr std::string_view kWord = "base64";
  media_type = media_type.substr(0, media_type.find_last_not_of(' ') + 1);
  return media_type.size() >= kWord.size() &&
         lower_case(media_type.substr(media_type.size() - kWord.size())) == kWord;
}

}  // namespace

void read_data_url(std::string_view text, FileBuffer& file) {
  const size_t comma = text.find(',');
  if (comma == std::string::npos || !says_base64(text.substr(0, comma))) {
    fail_input(
        "a data: URL must begin like \"data:image/png;base64,\", and this one begins \"data:{}\"",
        excerpt(text.substr(0, 32)));
  }
  text.remove_prefix(comma + 1);
  file.expect_at_most(std::ssize(text) * 3 / 4);
  Base64Reader reader(text);
  std::array<char, 4096> piece{};
  while (!reader.is_done()) {
    size_t bytes = 0;
    while (bytes + 3 <= piece.size() && !reader.is_done())
      bytes += reader.read_group(&piece[bytes]);
    file.append({piece.data(), bytes});
  }
}

}  // namespace plimsoll::image
