#include "text/reply/reply_parser.h"

#include <optional>
#include <string>
#include <utility>

#include "text/reply/call_finder.h"
#include "text/reply/marks.h"

namespace plimsoll {

using reply::CallFinder;
using reply::is_space;
using reply::kCallStart;

// Takes the reasoning off the front of a reply, and hands the rest to a CallFinder.
//
// Calls inside reasoning are drafts, unless the reply ends with them: Qwen3.5 at times calls
// without closing its reasoning, while other models try a call out and then think on. So such
// calls are held until the text after them decides.
class ReplyParser::Stages {
 public:
  explicit Stages(ReplyParserOptions options)
      : options_(std::move(options)),
        format_(options_.tools ? options_.tool_format : ToolFormat::kNone),
        finder_(format_, options_.tools.get()),
        state_(options_.reasoning == ReasoningFormat::kNone ? State::kAnswer : State::kStart) {}

  void put(char byte, ReplyDelta& delta) {
    switch (state_) {
      case State::kStart:
        return put_at_start(byte, delta);
      case State::kReasoning:
        return put_in_reasoning(byte, delta);
      case State::kAfterReasoning:
        if (is_space(byte)) return;
        reject_draft(delta);
        state_ = State::kAnswer;
        [[fallthrough]];
      case State::kAnswer:
        return finder_.put(byte, delta);
    }
  }

  void finish(ReplyDelta& delta) {
    if (state_ == State::kStart) leave_start(delta);
    flush_reasoning(delta);
    if (probe_) {
      ReplyDelta rest;
      probe_->finish(rest);
      const bool is_broken = state_ == State::kAfterReasoning &&
                             (probe_->has_incomplete_call() || !rest.content.empty());
      if (probe_->call_count() > 0 && !is_broken) accept_draft(delta);
    }
    reject_draft(delta);
    finder_.finish(delta);
  }

  const CallFinder& finder() const { return finder_; }

 private:
  enum class State { kStart, kReasoning, kAfterReasoning, kAnswer };

  void put_at_start(char byte, ReplyDelta& delta) {
    opening_ += byte;
    const size_t spaces = std::min(opening_.find_first_not_of(reply::kSpaces), opening_.size());
    const std::string_view text = std::string_view(opening_).substr(spaces);
    if (text == kReasoningStart) {
      state_ = State::kReasoning;
    } else if (!kReasoningStart.starts_with(text) || spaces > reply::kMaxPaddingBytes) {
      leave_start(delta);
    }
  }

  void leave_start(ReplyDelta& delta) {
    state_ = options_.starts_in_reasoning ? State::kReasoning : State::kAnswer;
    for (const char byte : opening_) put(byte, delta);
  }

  void put_in_reasoning(char byte, ReplyDelta& delta) {
    const auto on_text = [&](char text) { put_thought(text, delta); };
    if (!end_matcher_.put(byte, {&kReasoningEnd, 1}, on_text).empty()) {
      flush_reasoning(delta);
      state_ = State::kAfterReasoning;
    } else if (std::ssize(draft_) >= kMaxHeldBytes) {
      // No mere draft is this long.
      if (probe_->call_count() == 0) return reject_draft(delta);
      accept_draft(delta);
      end_matcher_.flush([&](char text) { finder_.put(text, delta); });
    }
  }

  void put_thought(char byte, ReplyDelta& delta) {
    const auto on_text = [&](char text) { write_reasoning(text, delta); };
    if (probe_) {
      put_in_draft(byte, delta);
    } else if (format_ == ToolFormat::kNone || format_ == ToolFormat::kLlama3Json) {
      on_text(byte);
    } else if (!call_matcher_.put(byte, {&kCallStart, 1}, on_text).empty()) {
      probe_.emplace(format_, options_.tools.get());
      for (const char text : kCallStart) put_in_draft(text, delta);
    }
  }

  void put_in_draft(char byte, ReplyDelta& delta) {
    ReplyDelta found;
    probe_->put(byte, found);
    if (found.content.empty()) {
      draft_ += byte;
    } else {
      reject_draft(delta);
      put_thought(byte, delta);
    }
  }

  void flush_reasoning(ReplyDelta& delta) {
    end_matcher_.flush([&](char text) { put_thought(text, delta); });
    call_matcher_.flush([&](char text) { write_reasoning(text, delta); });
  }

  void write_reasoning(char byte, ReplyDelta& delta) {
    if (reasoning_.has_text() || !is_space(byte)) reasoning_.put(byte, delta.reasoning);
  }

  void accept_draft(ReplyDelta& delta) {
    probe_.reset();
    state_ = State::kAnswer;
    for (const char byte : std::exchange(draft_, {})) finder_.put(byte, delta);
  }

  void reject_draft(ReplyDelta& delta) {
    probe_.reset();
    for (const char byte : std::exchange(draft_, {})) write_reasoning(byte, delta);
  }

  ReplyParserOptions options_;
  ToolFormat format_;
  CallFinder finder_;
  State state_;
  std::string opening_;  // the first text, while it may be <think>
  reply::MarkMatcher end_matcher_;
  reply::MarkMatcher call_matcher_;
  reply::PaddedText reasoning_;
  std::string draft_;
  std::optional<CallFinder> probe_;  // has read the draft, to tell whether it is calls alone
};

ReplyParser::ReplyParser(ReplyParserOptions options)
    : stages_(std::make_unique<Stages>(std::move(options))) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

void ReplyParser::feed(std::string_view piece, ReplyDelta& delta) {
  for (const char byte : piece) stages_->put(byte, delta);
}

void ReplyParser::finish(ReplyDelta& delta) {
  stages_->finish(delta);
}

int ReplyParser::call_count() const {
  return stages_->finder().call_count();
}

bool ReplyParser::has_incomplete_call() const {
  return stages_->finder().has_incomplete_call();
}

}  // namespace plimsoll
