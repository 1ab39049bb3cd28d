#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/common/api_error.h"
#include "server/completion_writer.h"
#include "server/request_memory.h"
#include "server/written_reply.h"

namespace plimsoll {

// The prompts of one request, submitted to the engine.
struct Submission {
  ReplyOptions options;
  std::string role;
  std::vector<PromptRun> runs;
};

// Answers a chat or a completion as the engine produces it. Destroying it cancels the work.
class GenerationReply final : public WrittenReply {
 public:
  GenerationReply(Submission submission, const Engine& engine, std::string_view model,
                  Reservation charge, int64_t buffer_bytes);

  std::optional<http::ReplyHead> head() override;
  void interrupt(const Error& reason) override;

 private:
  std::optional<Writing> next_writing() override;
  // Whether a choice has news.
  bool collect(PromptRun& run);
  void add_news(ChoiceProgress& choice, ChoiceOutput& news);
  // The next run with news, in turn, so that no prompt's events wait for another's.
  PromptRun* find_news();

  const ReplyOptions options_;
  RequestMemory splitting_memory_;
  std::vector<PromptRun> runs_;
  CompletionWriter writer_;
  size_t unfinished_count_;
  size_t next_run_ = 0;
  PromptRun* first_news_ = nullptr;  // collected for the head, and not written yet
  std::optional<ApiError> failure_;
  bool head_was_failure_ = false;
};

}  // namespace plimsoll
