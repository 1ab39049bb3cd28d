#include <optional>
#include <utility>

#include "base/json.h"
#include "text/reply/call_reader.h"
#include "text/reply/json_mender.h"
#include "text/reply/marks.h"

namespace plimsoll::reply {
namespace {

// Empty unless `json` is a string.
std::string decoded_string(std::string_view json) {
  if (!json.starts_with('"')) return {};
  const Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? value.get<std::string>() : std::string();
}

// Some models write null for no arguments, or put the object into a string.
std::optional<std::string> arguments_object(const std::string& json) {
  if (json.starts_with('{')) return json;
  if (json == "null" || json == "\"\"") return "{}";
  JsonMender mender;
  std::string object;
  for (const char byte : decoded_string(json)) {
    if (!mender.put(byte, object)) return std::nullopt;
  }
  if (!mender.is_done() || !object.starts_with('{')) return std::nullopt;
  return object;
}

class JsonCallReader final : public CallReader {
 public:
  explicit JsonCallReader(NameRule names) : names_(names) {}

  Step put(char byte, ToolCallDelta& out) override {
    if (state_ == State::kKey || state_ == State::kValue || state_ == State::kArguments) {
      const bool was_read = mender_.put(byte, state_ == State::kArguments ? out.arguments : token_);
      if (!mender_.is_done()) return step(was_read);
      if (!(state_ == State::kKey ? end_key() : end_value(out))) return Step::kRefused;
      if (was_read) return Step::kMore;
    }
    return is_space(byte) ? Step::kMore : put_between_tokens(byte, out);
  }

  bool close(std::string& arguments) override {
    if (state_ != State::kArguments) return true;
    mender_.close(arguments);
    return false;
  }

 private:
  enum class State {
    kStart,
    kBeforeKey,
    kKey,
    kColon,
    kBeforeValue,
    kValue,
    kArguments,  // a value that is sent on as it comes
    kAfterValue
  };
  enum class Member { kName, kArguments, kOther };

  static Step step(bool was_read) { return was_read ? Step::kMore : Step::kRefused; }

  Step put_between_tokens(char byte, ToolCallDelta& out) {
    if (state_ == State::kStart) return expect(byte == '{', State::kBeforeKey);
    if (state_ == State::kColon) return expect(byte == ':', State::kBeforeValue);
    if (state_ == State::kBeforeValue) {
      const bool streams = member_ == Member::kArguments && byte == '{' && !name_.empty();
      if (streams) begin_call(out);
      return begin_token(streams ? State::kArguments : State::kValue, byte, out);
    }
    if (byte == '}') {
      if (name_.empty()) return Step::kRefused;
      if (!has_begun_) {
        arguments_ = "{}";
        begin_call(out);
      }
      return Step::kDone;
    }
    if (state_ == State::kAfterValue) return expect(byte == ',', State::kBeforeKey);
    return byte == '"' || byte == '\'' ? begin_token(State::kKey, byte, out) : Step::kRefused;
  }

  Step expect(bool is_there, State next) {
    if (is_there) state_ = next;
    return step(is_there);
  }

  Step begin_token(State state, char byte, ToolCallDelta& out) {
    state_ = state;
    mender_ = {};
    token_.clear();
    return put(byte, out);
  }

  bool end_key() {
    state_ = State::kColon;
    const std::string key = decoded_string(token_);
    if (key == "name") {
      member_ = Member::kName;
      return name_.empty();
    }
    if (key == "arguments" || key == "parameters") {
      member_ = Member::kArguments;
      return !has_begun_ && arguments_.empty();
    }
    member_ = Member::kOther;
    return key == "type" || key == "id";  // any other would be lost
  }

  bool end_value(ToolCallDelta& out) {
    if (std::exchange(state_, State::kAfterValue) == State::kArguments) return true;
    if (member_ == Member::kName) {
      name_ = decoded_string(token_);
      if (!names_.allows(name_)) return false;
    } else if (member_ == Member::kArguments) {
      arguments_ = arguments_object(token_).value_or("");
      if (arguments_.empty()) return false;
    }
    if (!name_.empty() && !arguments_.empty()) begin_call(out);
    return true;
  }

  void begin_call(ToolCallDelta& out) {
    has_begun_ = true;
    out.name = name_;
    out.arguments = std::exchange(arguments_, {});
  }

  NameRule names_;
  State state_ = State::kStart;
  Member member_ = Member::kOther;
  JsonMender mender_;
  std::string token_;
  std::string name_;
  std::string arguments_;  // when they come before the name
  bool has_begun_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_json_call_reader(NameRule names) {
  return std::make_unique<JsonCallReader>(names);
}

}  // namespace plimsoll::reply
