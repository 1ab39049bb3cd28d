#include "text/reply/json_mender.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/json_escape.h"
#include "text/reply/marks.h"

namespace plimsoll::reply {
namespace {

// Clients send the arguments back, and parse_json must take them then.
constexpr size_t kMaxDepth = 60;
constexpr std::string_view kReplacement = "\\ufffd";

bool is_quote(char byte) {
  return byte == '"' || byte == '\'';
}

bool is_in_word(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) || byte == '-' || byte == '+' ||
         byte == '.';
}

bool is_number(std::string_view text) {
  const auto skip_one_of = [&](std::string_view bytes) {
    const bool is_there = !text.empty() && bytes.find(text[0]) != std::string_view::npos;
    text.remove_prefix(is_there ? 1 : 0);
    return is_there;
  };
  const auto skip_digits = [&] {
    const size_t size_before = text.size();
    while (skip_one_of("0123456789")) {
    }
    return text.size() < size_before;
  };
  skip_one_of("-");
  if (!skip_one_of("0") && !skip_digits()) return false;
  if (skip_one_of(".") && !skip_digits()) return false;
  if (skip_one_of("eE")) {
    skip_one_of("+-");
    if (!skip_digits()) return false;
  }
  return text.empty();
}

// Empty if the word is no value. A number beyond any double becomes a string, since parsers refuse
// it, ours too.
std::string json_spelling(const std::string& word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  if (!is_number(word)) return {};
  return std::isinf(std::strtod(word.c_str(), nullptr)) ? '"' + word + '"' : word;
}

}  // namespace

bool JsonMender::put(char byte, std::string& out) {
  if (state_ == State::kString) {
    put_in_string(byte, out);
    return true;
  }
  if (state_ == State::kWord) {
    if (is_in_word(byte)) {
      word_ += byte;
      return true;
    }
    if (!end_word(out)) return false;
  }
  if (is_space(byte)) return true;
  switch (state_) {
    case State::kValue:
      return byte == ']' ? end_container(byte, out) : begin_value(byte, out);
    case State::kKey:
      if (!is_quote(byte)) return end_container(byte, out);
      lead_ += '"';
      quote_ = byte;
      is_key_ = true;
      state_ = State::kString;
      return true;
    case State::kColon:
      if (byte != ':') return false;
      lead_ += ": ";
      state_ = State::kValue;
      return true;
    case State::kAfterValue:
      if (byte != ',') return end_container(byte, out);
      lead_ = ", ";
      state_ = closers_.back() == '}' ? State::kKey : State::kValue;
      return true;
    default:
      return false;
  }
}

void JsonMender::close(std::string& out) const {
  if (state_ == State::kString && !is_key_) out += '"';
  out.append(closers_.rbegin(), closers_.rend());
}

bool JsonMender::begin_value(char byte, std::string& out) {
  if (is_in_word(byte)) {
    word_ = byte;
    state_ = State::kWord;
    return true;
  }
  if (is_quote(byte)) {
    quote_ = std::exchange(byte, '"');
    is_key_ = false;
    state_ = State::kString;
  } else if ((byte == '{' || byte == '[') && closers_.size() < kMaxDepth) {
    closers_ += byte == '{' ? '}' : ']';
    state_ = byte == '{' ? State::kKey : State::kValue;
  } else {
    return false;
  }
  write_lead(out);
  out += byte;
  return true;
}

bool JsonMender::end_container(char byte, std::string& out) {
  if (!closers_.ends_with(byte)) return false;
  closers_.pop_back();
  lead_.clear();
  out += byte;
  end_value();
  return true;
}

bool JsonMender::end_word(std::string& out) {
  const std::string spelling = json_spelling(word_);
  if (spelling.empty()) return false;
  write_lead(out);
  out += spelling;
  end_value();
  return true;
}

void JsonMender::put_in_string(char byte, std::string& out) {
  if (!escape_.empty()) {
    put_in_escape(byte, out);
  } else if (byte == '\\') {
    escape_ = byte;
  } else if (byte != quote_) {
    write_in_string({}, out);
    append_json_escaped(byte, is_key_ ? lead_ : out);
  } else {
    write_in_string("\"", out);
    end_value();
    if (is_key_) state_ = State::kColon;
  }
}

void JsonMender::put_in_escape(char byte, std::string& out) {
  const bool is_first = escape_.size() == 1;
  const bool fits = is_first ? std::string_view("\"'\\/bfnrtu").find(byte) != std::string_view::npos
                             : std::isxdigit(static_cast<unsigned char>(byte)) != 0;
  if (!fits) {  // so the backslash stood for itself
    write_in_string("\\" + std::exchange(escape_, {}), out);
    put_in_string(byte, out);
    return;
  }
  escape_ += byte;
  if (escape_[1] == 'u' && escape_.size() < kReplacement.size()) return;

  std::string escape = std::exchange(escape_, {});
  unsigned unit = 0;
  std::from_chars(escape.data() + 2, escape.data() + escape.size(), unit, 16);
  if ((unit & 0xFC00) == 0xD800) {
    write_in_string({}, out);
    high_surrogate_ = std::move(escape);
  } else if ((unit & 0xFC00) != 0xDC00) {
    write_in_string(byte == '\'' ? "'" : escape, out);
  } else if (high_surrogate_.empty()) {
    write_in_string(kReplacement, out);
  } else {
    write_in_string(std::exchange(high_surrogate_, {}) + escape, out);
  }
}

void JsonMender::write_in_string(std::string_view text, std::string& out) {
  std::string& target = is_key_ ? lead_ : out;
  if (!high_surrogate_.empty()) target += kReplacement;  // half a pair, which parsers refuse
  high_surrogate_.clear();
  target += text;
}

void JsonMender::write_lead(std::string& out) {
  out += lead_;
  lead_.clear();
}

}  // namespace plimsoll::reply
