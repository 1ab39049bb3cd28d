#include "text/tokenizer/regex_dialect.h"

#include <cctype>

#include "base/error.h"

namespace plimsoll::tokenizing {
namespace {

// PCRE2's own \s also takes U+180E, and its \w leaves out the marks.
constexpr std::string_view kSpaceMembers = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kWordMembers = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside a class, Oniguruma also counts Latin-1's superscripts and fractions as word characters.
constexpr std::string_view kLatin1WordMembers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

class Translator {
 public:
  explicit Translator(std::string_view source) : source_(source), rest_(source) {}

  std::string run() {
    while (!rest_.empty()) {
      if (rest_.front() == '\\') {
        translate_escape();
      } else if (in_class_) {
        copy_class_member();
      } else {
        copy_plain();
      }
    }
    return result_;
  }

 private:
  [[noreturn]] void refuse(size_t length) const {
    fail_input("'{}' in the pattern '{}' is not supported", rest_.substr(0, length), source_);
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void add_set(std::string_view members, bool negated) {
    if (in_class_ && negated) refuse(2);
    take(2);
    result_ +=
        in_class_ ? std::string(members) : fmt::format("[{}{}]", negated ? "^" : "", members);
  }

  void translate_escape() {
    if (rest_.size() < 2) refuse(1);
    const char letter = rest_[1];
    if (letter == 'S' && in_class_) {
      take(2);
      result_ += R"(\P{White_Space})";
    } else if (letter == 's' || letter == 'S') {
      add_set(kSpaceMembers, letter == 'S');
    } else if (letter == 'w' || letter == 'W') {
      add_set(fmt::format("{}{}", kWordMembers, in_class_ ? "" : kLatin1WordMembers),
              letter == 'W');
    } else if (letter == 'p' || letter == 'P') {
      translate_property();
    } else if (letter == 'u') {
      result_ += fmt::format(R"(\x{{{}}})", take(6).substr(2));
    } else if (rest_.starts_with("\\x{")) {
      result_ += take(braces_length());
    } else if (std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
               std::string_view("dDrntfAz").find(letter) != std::string_view::npos ||
               (letter == 'x' && rest_.size() > 2 && rest_[2] < '8')) {
      result_ += take(2);
    } else {
      refuse(2);
    }
  }

  size_t braces_length() const {
    const size_t close = rest_.find('}');
    if (close == std::string_view::npos || rest_[2] != '{') refuse(3);
    return close + 1;
  }

  // A bare script name would also take the punctuation that the script shares with others.
  void translate_property() {
    const std::string_view escape = take(braces_length());
    const size_t name_offset = escape[3] == '^' ? 4 : 3;
    const std::string_view name = escape.substr(name_offset, escape.size() - name_offset - 1);
    const bool is_script = name.size() > 2 && name != "Alphabetic";
    result_ += fmt::format("{}{}{}}}", escape.substr(0, name_offset), is_script ? "sc:" : "", name);
  }

  void copy_class_member() {
    if (rest_.front() == '[' || rest_.starts_with("&&")) refuse(2);
    in_class_ = rest_.front() != ']';
    result_ += take(1);
  }

  void copy_plain() {
    if (rest_.starts_with("{,") || rest_.starts_with("}+") || rest_.starts_with("(*")) refuse(2);
    if (rest_.starts_with("(?") && !rest_.starts_with("(?i:") &&
        rest_.substr(2, 1).find_first_of(":=!<>") != 0) {
      refuse(4);
    }
    if (rest_.front() == '[') {
      in_class_ = true;
      result_ += take(rest_.starts_with("[^") ? 2 : 1);
      if (rest_.starts_with(']')) result_ += take(1);
    } else {
      result_ += take(1);
    }
  }

  std::string_view source_;
  std::string_view rest_;
  std::string result_;
  bool in_class_ = false;
};

}  // namespace

std::string translate_regex(std::string_view source) {
  return Translator(source).run();
}

}  // namespace plimsoll::tokenizing
