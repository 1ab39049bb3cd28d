#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/generation.h"
#include "server/api_request.h"
#include "server/logprob_writer.h"
#include "server/message_splitter.h"
#include "server/message_writer.h"
#include "server/writing.h"

namespace plimsoll {

struct ChoiceProgress {
  ChoiceOutput output;  // all of it so far; in a stream, what is not written yet
  std::unique_ptr<MessageSplitter> splitter;  // if there is one, it has the text
  int64_t token_count = 0;                    // those already streamed
  int64_t text_offset = 0;
  bool has_begun = false;  // its first event is written
};

// One prompt of a request, and what has come of it.
struct PromptRun {
  Generation generation;
  std::string echo_text;
  int first_choice_index = 0;
  std::vector<ChoiceProgress> choices;
  Logprobs prompt_logprobs;
  int cached_tokens = 0;
  bool is_finished = false;
};

// Writes chats and completions, whole or as server-sent events, in vLLM's shapes.
class CompletionWriter {
 public:
  // `role` is that of a chat's reply. `options` must outlive the writer.
  CompletionWriter(const ReplyOptions& options, const Tokenizer& tokenizer, std::string_view model,
                   std::string_view role, std::string& out);

  Writing write_whole(std::span<PromptRun> runs);
  // Events for the choices that have news, which is then dropped.
  Writing write_events(PromptRun& run);
  Writing write_stream_end(std::span<const PromptRun> runs);
  Writing write_stream_error(std::string error_body);

 private:
  bool is_chat() const { return options_.api == Api::kChat; }

  bool has_news(const ChoiceProgress& choice) const;
  std::string_view finish_reason_json(const ChoiceProgress& choice) const;

  Writing write_event(PromptRun& run, ChoiceProgress& choice);
  Writing write_role_event(PromptRun& run, ChoiceProgress& choice);
  Writing write_choice(PromptRun& run, ChoiceProgress& choice);
  Writing write_early_calls(PromptRun& run, ChoiceProgress& choice);
  Writing write_logprobs(PromptRun& run, ChoiceProgress& choice);
  Writing write_ending(const ChoiceProgress& choice);
  Writing write_prompt_members(PromptRun& run);
  void append_event_end(const PromptRun& run, const ChoiceProgress& choice);
  void append_usage(int64_t prompt_tokens, int64_t completion_tokens, int64_t cached_tokens);
  Writing write_scaled_images();
  void append_total_usage(std::span<const PromptRun> runs);

  const ReplyOptions& options_;
  std::string& out_;
  LogprobWriter logprobs_;
  MessageWriter messages_;
  std::string opening_;
  bool has_listed_images_ = false;  // of the reply or of each event, up to the "[" of its choices
};

}  // namespace plimsoll
