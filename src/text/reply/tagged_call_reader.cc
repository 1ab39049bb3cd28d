#include <optional>
#include <utility>

#include "base/json_escape.h"
#include "text/reply/bare_value.h"
#include "text/reply/call_reader.h"
#include "text/reply/marks.h"

namespace plimsoll::reply {
namespace {

// An empty tag is one that the format does without.
struct Tags {
  std::string_view name_start, name_end;
  std::string_view key_start, key_end;
  std::string_view value_start, value_end;
  std::string_view call_end;
  bool values_have_own_lines;
};

constexpr Tags kQwenTags{kFunctionStart, ">", kParameterStart, ">", "", kParameterEnd,
                         kFunctionEnd,   true};
constexpr Tags kGlmTags{"", "", kKeyStart, kKeyEnd, kValueStart, kValueEnd, kCallEnd, false};

class TaggedCallReader final : public CallReader {
 public:
  // An unmarked call was found by the tag before its name, so that is read already.
  TaggedCallReader(const Tags& tags, NameRule names)
      : tags_(tags),
        names_(names),
        state_(names.is_marked && !tags.name_start.empty() ? State::kBeforeName : State::kName) {}

  Step put(char byte, ToolCallDelta& out) override {
    switch (state_) {
      case State::kBeforeName:
        if (!read_tag(byte, {&tags_.name_start, 1}).empty()) state_ = State::kName;
        break;
      case State::kName:
        put_in_name(byte, out);
        break;
      case State::kBetween:
        put_between_arguments(byte, out);
        break;
      case State::kKey:
        put_in_key(byte);
        break;
      case State::kBeforeValue:
        if (!read_tag(byte, {&tags_.value_start, 1}).empty()) begin_value();
        break;
      case State::kValue:
        put_in_value(byte, out.arguments);
        break;
      case State::kDone:
        break;
    }
    if (is_refused_) return Step::kRefused;
    return state_ == State::kDone ? Step::kDone : Step::kMore;
  }

  bool close(std::string& arguments) override {
    if (value_) value_->close(arguments);
    arguments += '}';
    return false;
  }

 private:
  enum class State { kBeforeName, kName, kBetween, kKey, kBeforeValue, kValue, kDone };

  // Only spaces may come before the tag.
  std::string_view read_tag(char byte, std::span<const std::string_view> tags) {
    return matcher_.put(byte, tags, [&](char text) { is_refused_ |= !is_space(text); });
  }

  void put_in_name(char byte, ToolCallDelta& out) {
    const bool is_at_break = byte == '<' || (byte == '\n' && !name_.empty());
    if (!is_at_break && !tags_.name_end.starts_with(byte)) {
      if (!name_.empty() || !is_space(byte)) name_ += byte;
      is_refused_ = name_.size() > ToolSet::kMaxNameBytes;
      return;
    }
    name_ = std::string(trimmed(name_));
    is_refused_ = !names_.allows(name_) || (is_at_break && !tags_.name_end.empty());
    state_ = State::kBetween;
    if (is_at_break && !is_refused_) put_between_arguments(byte, out);
  }

  void put_between_arguments(char byte, ToolCallDelta& out) {
    const std::string_view tags[] = {tags_.key_start, tags_.call_end, kCallEnd};
    const std::string_view tag = read_tag(byte, tags);
    if (tag.empty()) return;
    if (!std::exchange(has_begun_, true)) {
      out.name = name_;
      out.arguments += '{';
    }
    state_ = tag == tags_.key_start ? State::kKey : State::kDone;
    if (state_ == State::kDone) out.arguments += '}';
  }

  void put_in_key(char byte) {
    const auto on_text = [&](char text) {
      key_ += text;
      is_refused_ |= text == '<';
    };
    if (matcher_.put(byte, {&tags_.key_end, 1}, on_text).empty()) return;
    state_ = State::kBeforeValue;
    if (tags_.value_start.empty()) begin_value();
  }

  void begin_value() {
    const std::string_view key = trimmed(key_);
    std::string lead = std::exchange(has_arguments_, true) ? ", \"" : "\"";
    for (const char byte : key) append_json_escaped(byte, lead);
    lead += "\": ";
    value_.emplace(std::move(lead), names_.tools.types_of(name_, key), tags_.values_have_own_lines);
    key_.clear();
    state_ = State::kValue;
  }

  void put_in_value(char byte, std::string& out) {
    const auto on_text = [&](char text) { is_refused_ = is_refused_ || !value_->put(text, out); };
    if (value_->hides_tags() && matcher_.is_idle()) return on_text(byte);
    if (matcher_.put(byte, {&tags_.value_end, 1}, on_text).empty()) return;
    is_refused_ = !value_->end(out);
    if (is_refused_) return;
    value_.reset();
    state_ = State::kBetween;
  }

  const Tags& tags_;
  NameRule names_;
  State state_;
  MarkMatcher matcher_;
  std::string name_;
  std::string key_;
  std::optional<BareValue> value_;
  bool has_begun_ = false;
  bool has_arguments_ = false;
  bool is_refused_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_tagged_call_reader(ToolFormat format, NameRule names) {
  return std::make_unique<TaggedCallReader>(format == ToolFormat::kQwenXml ? kQwenTags : kGlmTags,
                                            names);
}

}  // namespace plimsoll::reply
