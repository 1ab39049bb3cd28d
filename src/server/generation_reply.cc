#include "server/generation_reply.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace plimsoll {
namespace {

template <typename Sequence>
void extend(Sequence& whole, Sequence& more) {
  if (whole.empty()) {
    whole = std::move(more);
  } else {
    std::ranges::copy(more, std::back_inserter(whole));  // g++ 14 misreads insert() here
  }
}

void extend_choice(ChoiceOutput& whole, ChoiceOutput& more) {
  extend(whole.tokens, more.tokens);
  extend(whole.text, more.text);
  if (!more.logprobs.values.empty()) whole.logprobs.top_count = more.logprobs.top_count;
  extend(whole.logprobs.values, more.logprobs.values);
  extend(whole.logprobs.ranks, more.logprobs.ranks);
  extend(whole.logprobs.top, more.logprobs.top);
  whole.finish_reason = more.finish_reason;
  whole.stop_string = std::move(more.stop_string);
  whole.stop_token = more.stop_token;
}

Writing write_as_is(std::string text, std::string& out) {
  out += text;
  co_return;
}

}  // namespace

GenerationReply::GenerationReply(Submission submission, const Engine& engine,
                                 std::string_view model, Reservation charge, int64_t buffer_bytes)
    : WrittenReply(std::move(charge), buffer_bytes),
      options_(std::move(submission.options)),
      splitting_memory_(engine, {}),
      runs_(std::move(submission.runs)),
      writer_(options_, engine.tokenizer(), model, submission.role, buffer()),
      unfinished_count_(runs_.size()) {}

void GenerationReply::add_news(ChoiceProgress& choice, ChoiceOutput& news) {
  if (options_.splits_messages()) {
    if (!choice.splitter) choice.splitter = std::make_unique<MessageSplitter>(options_);
    choice.splitter->feed(
        std::exchange(news.text, {}), news.finish_reason.has_value(),
        [this](int64_t bytes, std::string_view what) { splitting_memory_.add(bytes, what); });
  }
  extend_choice(choice.output, news);
}

bool GenerationReply::collect(PromptRun& run) {
  if (run.is_finished) return false;
  GenerationOutput news = run.generation.take();
  if (news.prompt_logprobs) run.prompt_logprobs = std::move(*news.prompt_logprobs);
  run.cached_tokens = std::max(run.cached_tokens, news.cached_prompt_tokens);
  try {
    for (ChoiceOutput& choice : news.choices) add_news(run.choices.at(choice.index), choice);
  } catch (const Error& error) {
    news.error = error;
  }
  if (news.error && !failure_) failure_ = ApiError::from(*news.error);
  if (news.finished) {
    run.is_finished = true;
    --unfinished_count_;
  }
  return !news.choices.empty();
}

PromptRun* GenerationReply::find_news() {
  for (size_t count = 0; count < runs_.size() && !failure_; ++count) {
    PromptRun& run = runs_[next_run_++ % runs_.size()];
    if (collect(run)) return &run;
  }
  return nullptr;
}

// A stream's head waits for the first output, so that a failure before it gets its own status.
std::optional<http::ReplyHead> GenerationReply::head() {
  if (options_.stream) {
    first_news_ = find_news();
  } else {
    for (PromptRun& run : runs_) collect(run);
  }
  if (first_news_ == nullptr && !failure_ && unfinished_count_ > 0) return std::nullopt;
  head_was_failure_ = failure_.has_value();
  if (!failure_) return success_head(options_);
  first_news_ = nullptr;
  runs_.clear();
  return failure_->head();
}

void GenerationReply::interrupt(const Error& reason) {
  if (!failure_ && unfinished_count_ > 0) failure_ = ApiError::from(reason);
}

std::optional<Writing> GenerationReply::next_writing() {
  if (options_.stream) {
    PromptRun* run = first_news_ != nullptr ? std::exchange(first_news_, nullptr) : find_news();
    if (run != nullptr) return writer_.write_events(*run);
    if (!failure_ && unfinished_count_ > 0) return std::nullopt;
  }
  end();
  if (!failure_) {
    return options_.stream ? writer_.write_stream_end(runs_) : writer_.write_whole(runs_);
  }
  runs_.clear();
  if (head_was_failure_) return write_as_is(failure_->body(), buffer());
  return writer_.write_stream_error(failure_->body());
}

}  // namespace plimsoll
