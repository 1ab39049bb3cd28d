#include "text/reply/bare_value.h"

#include <utility>

#include "base/json_escape.h"
#include "text/reply/marks.h"
#include "text/reply/reply_parser.h"

namespace plimsoll::reply {
namespace {

// How long a value is held before it is taken for what it seems to be: briefly if the schema
// agrees, and for long if it allows a string too.
constexpr size_t kBriefHoldBytes = 256;
constexpr size_t kLongHoldBytes = ReplyParser::kMaxHeldBytes / 2;

bool opens_container(char byte) {
  return byte == '[' || byte == '{';
}

int type_begun_by(char byte) {
  if (opens_container(byte)) return byte == '[' ? kArrayType : kObjectType;
  if (byte == '-' || (byte >= '0' && byte <= '9')) return kNumberType;
  if (byte == 'n' || byte == 'N') return kNullType;
  return std::string_view("tTfF").find(byte) != std::string_view::npos ? kBooleanType : 0;
}

}  // namespace

BareValue::BareValue(std::string lead, ValueTypes types, bool has_own_lines)
    : lead_(std::move(lead)), types_(types), has_own_lines_(has_own_lines) {}

bool BareValue::put(char byte, std::string& out) {
  if (mode_ == Mode::kJson) return mender_.put(byte, out);
  if (mode_ == Mode::kString) {
    put_in_string(byte, out);
    return true;
  }
  text_ += byte;
  if (first_byte_ == 0 && !is_space(byte)) {
    first_byte_ = byte;
    is_json_so_far_ = is_json_so_far_ && may_be_json(byte);
  }
  is_json_so_far_ = is_json_so_far_ && mender_.put(byte, json_);

  const bool is_long = text_.size() >= (types_ & kStringType ? kLongHoldBytes : kBriefHoldBytes);
  if (is_long && is_json_so_far_ && opens_container(first_byte_)) {
    become_json(out);
  } else if (text_.size() >= kLongHoldBytes || (!is_json_so_far_ && !(types_ & kFixedForm))) {
    become_string(out);
  }
  return true;
}

bool BareValue::end(std::string& out) {
  if (mode_ == Mode::kJson) return mender_.is_done();
  if (mode_ == Mode::kUndecided) {
    if (is_json_so_far_ && mender_.put(' ', json_) && mender_.is_done()) {
      become_json(out);
      return true;
    }
    if (types_ & kFixedForm) text_ = std::string(trimmed(text_));
    become_string(out);
  }
  out += '"';
  return true;
}

void BareValue::close(std::string& out) const {
  if (mode_ == Mode::kString) out += '"';
  if (mode_ == Mode::kJson) mender_.close(out);
}

bool BareValue::hides_tags() const {
  const bool is_surely_json = mode_ == Mode::kJson || (mode_ == Mode::kUndecided &&
                                                       is_json_so_far_ && !(types_ & kStringType));
  return is_surely_json && opens_container(first_byte_) && mender_.is_in_string();
}

bool BareValue::may_be_json(char first_byte) const {
  return !(types_ & kStringType) || (types_ & type_begun_by(first_byte));
}

void BareValue::become_string(std::string& out) {
  mode_ = Mode::kString;
  out += lead_;
  out += '"';
  for (const char byte : text_) put_in_string(byte, out);
}

void BareValue::become_json(std::string& out) {
  mode_ = Mode::kJson;
  out += lead_;
  out += json_;
}

void BareValue::put_in_string(char byte, std::string& out) {
  const bool is_first = std::exchange(is_at_start_, false);
  if (std::exchange(holds_line_break_, false)) append_json_escaped('\n', out);
  if (byte == '\n' && has_own_lines_) {
    holds_line_break_ = !is_first;
  } else {
    append_json_escaped(byte, out);
  }
}

}  // namespace plimsoll::reply
