#pragma once

#include <string>
#include <string_view>

#include "text/reply/json_mender.h"
#include "text/reply/tool_set.h"

namespace plimsoll::reply {

// Turns a value that stands between tags into JSON. Strings have no quotes there, so only the
// schema tells 7 from "7". What does not read as an allowed type becomes a string.
class BareValue {
 public:
  // `lead` is written just before the value. With `has_own_lines`, one line break at each end
  // belongs to the tags.
  BareValue(std::string lead, ValueTypes types, bool has_own_lines);

  // False if JSON that was partly written cannot go on.
  bool put(char byte, std::string& out);
  bool end(std::string& out);

  // Makes what was written valid JSON.
  void close(std::string& out) const;

  // Inside a string of an array or object, the closing tag is text.
  bool hides_tags() const;

 private:
  enum class Mode { kUndecided, kString, kJson };

  bool may_be_json(char first_byte) const;
  void become_string(std::string& out);
  void become_json(std::string& out);
  void put_in_string(char byte, std::string& out);

  std::string lead_;
  ValueTypes types_;
  bool has_own_lines_;
  Mode mode_ = Mode::kUndecided;
  std::string text_;  // while undecided
  std::string json_;  // the same text, read as JSON
  JsonMender mender_;
  char first_byte_ = 0;  // that is no space
  bool is_json_so_far_ = true;
  bool is_at_start_ = true;
  bool holds_line_break_ = false;
};

}  // namespace plimsoll::reply
