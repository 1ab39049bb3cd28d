#pragma once

#include <string>
#include <string_view>

namespace plimsoll::reply {

// Copies one JSON value a byte at a time, so that what it has written can always be closed into
// valid JSON. It mends the slips of models: raw line breaks and unknown escapes in strings,
// trailing commas, and Python's quotes, True, False and None.
class JsonMender {
 public:
  // False if the byte cannot come next. A bare number or word is done only at the byte after it.
  bool put(char byte, std::string& out);

  // Ends the strings and containers that are open in what was written.
  void close(std::string& out) const;

  bool is_done() const { return state_ == State::kDone; }
  bool is_in_string() const { return state_ == State::kString; }

 private:
  enum class State { kValue, kKey, kColon, kAfterValue, kString, kWord, kDone };

  bool begin_value(char byte, std::string& out);
  bool end_container(char byte, std::string& out);
  bool end_word(std::string& out);
  void end_value() { state_ = closers_.empty() ? State::kDone : State::kAfterValue; }
  void put_in_string(char byte, std::string& out);
  void put_in_escape(char byte, std::string& out);
  void write_in_string(std::string_view text, std::string& out);
  void write_lead(std::string& out);

  State state_ = State::kValue;
  std::string closers_;
  std::string lead_;  // a comma and a key, which wait for their value
  std::string word_;
  std::string escape_;
  std::string high_surrogate_;
  char quote_ = '"';
  bool is_key_ = false;
};

}  // namespace plimsoll::reply
