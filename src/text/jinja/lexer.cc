#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/saved_text.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxNameBytes = 200;  // so that comparing two names is one step's work

// Jinja reads every line ending as \n, and drops one at the very end.
std::string normalize_line_endings(std::string_view source) {
  std::string text = with_unix_line_endings(source);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// Or else every chat would fail later, with an error that blames the request.
void require_utf8(std::string_view source) {
  for (size_t at = 0; at < source.size();) {
    const std::string character = encode_utf8(code_point_at(source, at));
    if (!source.substr(at).starts_with(character)) {
      fail_syntax(1 + static_cast<int>(std::ranges::count(source.substr(0, at), '\n')),
                  fmt::format("the byte 0x{:02X} is not UTF-8, which a template must be saved as",
                              static_cast<uint8_t>(source[at])));
    }
    at += character.size();
  }
}

bool is_one_of(char letter, std::string_view choices) {
  return choices.find(letter) != kNone;
}

bool is_decimal(char letter) {
  return letter >= '0' && letter <= '9';
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kNone && !is_one_of(byte(open + 1), "{%#")) open = source_.find('{', open + 1);
      read_text_before(std::min(open, source_.size()));
      if (open == kNone) break;
      if (byte(open + 1) == '#') {
        skip_comment();
      } else if (const size_t close = end_of_bare_tag(open, "raw"); close != kNone) {
        read_raw(close);
      } else {
        read_code();
      }
    }
    emit(TokenKind::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  char byte(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  bool has(size_t at, std::string_view text) const { return source_.substr(at).starts_with(text); }
  size_t after_opening(size_t open) const { return open + 2 + is_one_of(byte(open + 2), "+-"); }
  void emit(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }
  void move_to(size_t at) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + at, '\n'));
    at_ = at;
  }

  void read_text_before(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (byte(open + 2) == '-') {
      text = text.substr(0, end_without_space(text));
    } else if (is_one_of(byte(open + 1), "%#") && byte(open + 2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || byte(at_ - 1) == '\n';
      if (starts_line && skip_space(text, line_start) == text.size()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(TokenKind::kText, text);
    move_to(open);
  }

  // `close` is where the two closing characters start, and `sign` the character before them.
  void finish_tag(size_t close, char sign, bool trims_newline) {
    const size_t end = close + 2;
    if (sign == '-') return move_to(skip_space(source_, end));
    move_to(end + (trims_newline && sign != '+' && byte(end) == '\n' ? 1 : 0));
  }

  void skip_comment() {
    const size_t inside = after_opening(at_);
    const size_t close = source_.find("#}", inside);
    if (close == kNone) fail_syntax(line_, "a comment is never closed");
    finish_tag(close, close > inside ? byte(close - 1) : '\0', true);
  }

  // Where the "%}" of a tag that holds only `name` starts.
  size_t end_of_bare_tag(size_t open, std::string_view name) const {
    if (!has(open, "{%")) return kNone;
    size_t at = skip_space(source_, after_opening(open));
    if (!has(at, name)) return kNone;
    at = skip_space(source_, at + name.size());
    if (is_one_of(byte(at), "+-")) ++at;
    return has(at, "%}") ? at : kNone;
  }

  void read_raw(size_t close) {
    finish_tag(close, byte(close - 1), false);
    for (size_t open = source_.find("{%", at_); open != kNone;
         open = source_.find("{%", open + 1)) {
      const size_t end = end_of_bare_tag(open, "endraw");
      if (end == kNone) continue;
      read_text_before(open);
      return finish_tag(end, byte(end - 1), true);
    }
    fail_syntax(line_, "a 'raw' tag is never closed");
  }

  void read_code() {
    const bool is_tag = byte(at_ + 1) == '%';
    const std::string_view closing = is_tag ? "%}" : "}}";
    const int first_line = line_;
    emit(is_tag ? TokenKind::kTagBegin : TokenKind::kPrintBegin, source_.substr(at_, 2));
    move_to(skip_space(source_, after_opening(at_)));
    for (int open_braces = 0; at_ < source_.size(); move_to(skip_space(source_, at_))) {
      const size_t close = at_ + is_one_of(byte(at_), is_tag ? "+-" : "-");
      if (open_braces == 0 && has(close, closing)) {
        emit(is_tag ? TokenKind::kTagEnd : TokenKind::kPrintEnd, closing);
        return finish_tag(close, byte(at_), is_tag);
      }
      if (byte(at_) == '{') ++open_braces;
      if (byte(at_) == '}' && open_braces > 0) --open_braces;
      read_token();
    }
    fail_syntax(first_line, fmt::format("a closing '{}' is missing", closing));
  }

  bool is_name_part(size_t at) const {
    return byte(at) == '_' || is_decimal(byte(at)) || is_letter(code_point_at(source_, at));
  }

  void read_token() {
    if (is_one_of(byte(at_), "'\"")) return read_string();
    if (is_decimal(byte(at_))) return read_number();
    size_t end = at_;
    while (is_name_part(end)) end = next_boundary(source_, end);
    if (end - at_ > kMaxNameBytes) {
      fail_syntax(line_, fmt::format("a name is longer than {} bytes", kMaxNameBytes));
    }
    if (end > at_) return take(TokenKind::kName, end);
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has(at_, symbol)) return take(TokenKind::kSymbol, at_ + 2);
    }
    if (is_one_of(byte(at_), "+-*/%~[](){}<>=.:|,")) return take(TokenKind::kSymbol, at_ + 1);
    fail_syntax(line_, fmt::format("unexpected '{}'", encode_utf8(code_point_at(source_, at_))));
  }

  void take(TokenKind kind, size_t end) {
    emit(kind, source_.substr(at_, end - at_));
    move_to(end);
  }

  size_t skip_digits(size_t at) const {
    while (is_decimal(byte(at)) || (byte(at) == '_' && is_decimal(byte(at + 1)))) ++at;
    return at;
  }

  void read_number() {
    size_t integer_end = skip_digits(at_);
    size_t end = integer_end;
    if (byte(at_) == '0' && is_one_of(byte(at_ + 1), "xob")) {
      while (is_name_part(end)) ++end;
      integer_end = end;
    } else if (byte(at_ - 1) != '.') {  // in a.0.1 the numbers are indices
      if (byte(end) == '.' && is_decimal(byte(end + 1))) end = skip_digits(end + 1);
      const size_t exponent = end + 1 + is_one_of(byte(end + 1), "+-");
      if (is_one_of(byte(end), "eE") && is_decimal(byte(exponent))) end = skip_digits(exponent);
    }
    take(end == integer_end ? TokenKind::kInt : TokenKind::kFloat, end);
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    std::string text;
    size_t at = at_ + 1;
    while (byte(at) != byte(at_)) {
      if (at >= source_.size()) fail_syntax(line_, "a string is never closed");
      if (byte(at) == '\\') {
        at = read_escape(at + 1, text);
      } else {
        text += byte(at++);
      }
    }
    emit(TokenKind::kString, text);
    move_to(at + 1);
  }

  // Returns where the escape that starts at `at`, after its backslash, ends.
  size_t read_escape(size_t at, std::string& text) const {
    const char letter = byte(at);
    if (letter == '\n') return at + 1;
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(letter); index != kNone) {
      text += "\\'\"\a\b\f\n\r\t\v"[index];
      return at + 1;
    }
    const bool is_hex = is_one_of(letter, "xuU");
    if (!is_hex && !is_one_of(letter, "01234567")) {
      text += '\\';
      return at;
    }
    const size_t size = !is_hex ? 3 : (letter == 'x' ? 2 : (letter == 'u' ? 4 : 8));
    const std::string_view digits = source_.substr(at + is_hex, size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, is_hex ? 16 : 8).ptr;
    if ((is_hex && end != digits.data() + size) || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) {
      fail_syntax(line_, fmt::format("a string has a bad \\{} escape", letter));
    }
    text += encode_utf8(code);
    return end - source_.data();
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string normalized = normalize_line_endings(source);
  require_utf8(normalized);
  return Lexer(normalized).run();
}

void fail_syntax(int line, std::string_view problem) {
  fail_input("line {}: {}", line, problem);
}

}  // namespace plimsoll::jinja
