#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/generation_state.h"
#include "engine/request_meter.h"
#include "engine/scheduler.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/stop_matcher.h"

namespace plimsoll {

class MaskMaker;
struct RequestMasks;

// The engine's side of one request: it turns the outcomes of the request's sequences into text,
// and decides when each has finished. It is built on the caller's thread, then used by the step
// loop alone.
class Job {
 public:
  // The host memory that a request takes with replies of up to `prepaid_tokens`. Longer replies
  // are charged as they grow.
  static int64_t bytes_bound(const Request& request, size_t piece_count, int prepaid_tokens,
                             size_t end_token_count);

  // The request is valid, and its max_tokens and seed are set.
  Job(std::shared_ptr<GenerationState> state, std::vector<PromptPiece> pieces,
      const Tokenizer& tokenizer, std::span<const TokenId> end_tokens, int prepaid_tokens,
      MaskMaker& mask_maker);

  SequenceId first_id() const { return state_->first_id; }
  int choice_count() const { return static_cast<int>(choices_.size()); }
  int prompt_tokens() const { return static_cast<int>(state_->request.prompt.size()); }
  const Arrival& arrival() const { return arrival_; }
  bool is_done() const { return open_choices_ == 0; }

  void start(Scheduler& scheduler);
  // Removes the outcome's sequence from the scheduler if it has finished, and says why.
  std::optional<FinishReason> accept(const Outcome& outcome, Scheduler& scheduler);
  // For news without an error.
  void accept_mask(const Inbox::MaskNews& news, Scheduler& scheduler);
  // Ends the choices that are open. Without a scheduler, they were never started or it is gone.
  void fail(const Error& error, Scheduler* scheduler);

 private:
  struct Choice {
    Detokenizer detokenizer;
    StopMatcher stop_matcher;
    int token_count = 0;
    bool is_open = true;
    MaskMeaning mask_meaning;
  };
  struct Ending {
    FinishReason reason = FinishReason::kStop;
    std::optional<size_t> stop_index;
    std::optional<TokenId> stop_token;
  };

  std::optional<Ending> read_token(Choice& choice, TokenId token, std::string& text) const;
  Ending flush(Choice& choice, Ending ending, std::string& text) const;
  void leave_queue();
  bool try_charge_token(int64_t text_bytes);
  void deliver(const Outcome& outcome, const std::string& text,
               const std::optional<Ending>& ending);

  std::shared_ptr<GenerationState> state_;
  const SamplingParams& sampling_;
  std::vector<TokenId> end_tokens_;   // the model's, unless they are ignored
  std::vector<TokenId> stop_tokens_;  // the request's, sorted
  std::vector<TokenId> kept_tokens_;  // sorted
  std::vector<SequenceSpec> specs_;
  std::vector<Choice> choices_;
  int open_choices_;
  int64_t prepaid_bytes_;
  std::optional<Logprobs> prompt_logprobs_;
  Arrival arrival_;
  MaskMaker& mask_maker_;
  std::shared_ptr<RequestMasks> masks_;  // if the request needs any
};

}  // namespace plimsoll
