#include "text/reply/call_finder.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "text/reply/reply_parser.h"

namespace plimsoll::reply {
namespace {

constexpr std::string_view kBrace = "{";

struct FormatMarks {
  std::span<const std::string_view> all;
  size_t anywhere_count;  // the others count only straight after a call
};

FormatMarks marks_of(ToolFormat format) {
  static constexpr std::string_view kHermes[] = {kCallStart, kBrace, kCallEnd, "}"};
  // Qwen3-Coder often leaves out <tool_call>.
  static constexpr std::string_view kQwen[] = {kCallStart, kFunctionStart, kCallEnd};
  static constexpr std::string_view kLlama[] = {kPythonTag, kBrace, ";", ","};
  switch (format) {
    case ToolFormat::kHermes:
      return {kHermes, 1};
    case ToolFormat::kQwenXml:
      return {kQwen, 2};
    case ToolFormat::kLlama3Json:
      return {kLlama, 2};
    default:
      return {{&kCallStart, 1}, 1};
  }
}

}  // namespace

bool NameRule::allows(std::string_view name) const {
  const auto is_in_name = [](unsigned char byte) {
    return std::isalnum(byte) || byte == '_' || byte == '-' || byte == '.';
  };
  return tools.has(name) || (is_marked && !name.empty() && std::ranges::all_of(name, is_in_name));
}

void CallFinder::put(char byte, ReplyDelta& delta) {
  if (format_ == ToolFormat::kNone) {
    delta.content += byte;
  } else if (reader_) {
    put_in_call(byte, delta);
  } else {
    put_in_text(byte, delta);
  }
}

void CallFinder::finish(ReplyDelta& delta) {
  if (reader_) abandon_call(delta);
  matcher_.flush([&](char text) { write_content(text, delta); });
  if (!is_after_call_) content_.flush(delta.content);
}

std::span<const std::string_view> CallFinder::marks() const {
  const FormatMarks marks = marks_of(format_);
  return is_after_call_ ? marks.all : marks.all.first(marks.anywhere_count);
}

void CallFinder::put_in_text(char byte, ReplyDelta& delta) {
  const std::string_view mark =
      matcher_.put(byte, marks(), [&](char text) { write_content(text, delta); });
  const bool is_marked = mark == kCallStart || mark == kPythonTag;
  if (!is_marked && mark != kBrace && mark != kFunctionStart) return;

  const NameRule names{*tools_, is_marked};
  const bool is_json = format_ == ToolFormat::kHermes || format_ == ToolFormat::kLlama3Json;
  reader_ = is_json ? make_json_call_reader(names) : make_tagged_call_reader(format_, names);
  has_call_begun_ = false;
  if (mark == kBrace) {
    put_in_call(byte, delta);
  } else {
    unsent_ = mark;
  }
}

void CallFinder::put_in_call(char byte, ReplyDelta& delta) {
  ToolCallDelta part;
  const CallReader::Step step = std::ssize(unsent_) < ReplyParser::kMaxHeldBytes
                                    ? reader_->put(byte, part)
                                    : CallReader::Step::kRefused;
  if (step != CallReader::Step::kRefused) unsent_ += byte;
  if (!part.arguments.empty()) {
    write_call(part, delta);
    unsent_.clear();
  }
  if (step == CallReader::Step::kDone) {
    reader_.reset();
    unsent_.clear();
  } else if (step == CallReader::Step::kRefused) {
    abandon_call(delta);
    put_in_text(byte, delta);
  }
}

void CallFinder::write_content(char byte, ReplyDelta& delta) {
  if (is_after_call_) {
    // One line break parts the text before the calls from the text after them.
    if (is_space(byte)) return;
    is_after_call_ = false;
    content_.drop_spaces();
    if (content_.has_text()) delta.content += '\n';
  }
  content_.put(byte, delta.content);
}

void CallFinder::write_call(const ToolCallDelta& part, ReplyDelta& delta) {
  if (!std::exchange(has_call_begun_, true)) ++call_count_;
  is_after_call_ = true;
  if (delta.tool_calls.empty() || delta.tool_calls.back().index != call_count_ - 1) {
    delta.tool_calls.push_back({call_count_ - 1, part.name, {}});
  }
  delta.tool_calls.back().arguments += part.arguments;
}

void CallFinder::abandon_call(ReplyDelta& delta) {
  if (has_call_begun_) {
    ToolCallDelta part;
    has_incomplete_call_ |= !reader_->close(part.arguments);
    if (!part.arguments.empty()) write_call(part, delta);
  }
  reader_.reset();

  // The text may end with the start of a mark. Reading only that again keeps the time linear.
  const std::string unsent = std::exchange(unsent_, {});
  const std::string_view tail =
      std::string_view(unsent).substr(std::min(unsent.rfind('<'), unsent.size()));
  const bool may_be_mark = std::ranges::any_of(marks(), [&](std::string_view mark) {
    return mark.size() > tail.size() && mark.starts_with(tail);
  });
  const size_t text_size = unsent.size() - (may_be_mark ? tail.size() : 0);
  for (size_t at = 0; at < text_size; ++at) write_content(unsent[at], delta);
  for (size_t at = text_size; at < unsent.size(); ++at) put_in_text(unsent[at], delta);
}

}  // namespace plimsoll::reply
