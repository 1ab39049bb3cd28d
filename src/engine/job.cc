#include "engine/job.h"

#include <algorithm>

#include "base/byte_size.h"
#include "device/sampling_math.h"
#include "engine/mask_maker.h"

namespace plimsoll {
namespace {

// Text is charged ahead at more than the usual length of a token, and beyond that as it comes.
constexpr int64_t kTextBytesPerToken = 6;
constexpr int64_t kTokenBytes = sizeof(TokenId);
constexpr int64_t kCacheBytesPerToken = 4;  // block keys and tables
// A vector that grows may take twice its size.
constexpr int64_t kGrowthFactor = 2;

int64_t logprob_bytes(std::optional<int> top_count) {
  if (!top_count) return 0;
  return int64_t{sizeof(float) + sizeof(int32_t)} + *top_count * int64_t{sizeof(TokenLogprob)};
}

// What a choice keeps for each token of its reply, its text apart.
int64_t output_token_bytes(const SamplingParams& sampling) {
  const bool counts_outputs = sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
                              sampling.frequency_penalty != 0;
  return kCacheBytesPerToken + kGrowthFactor * (2 * kTokenBytes + logprob_bytes(sampling.logprobs) +
                                                (counts_outputs ? int64_t{sizeof(LogitEdit)} : 0));
}

int64_t output_bytes(const SamplingParams& sampling, int tokens) {
  return (output_token_bytes(sampling) + kGrowthFactor * kTextBytesPerToken) * sampling.n * tokens;
}

// As the request holds them. What is made of them is charged when it is made.
int64_t rule_bytes(const SamplingParams& sampling) {
  int64_t bytes = sampling.format ? sampling.format->heap_bytes() : 0;
  if (sampling.allowed_token_ids) bytes += std::ssize(*sampling.allowed_token_ids) * kTokenBytes;
  for (const std::string& word : sampling.bad_words) bytes += 32 + std::ssize(word);
  return kGrowthFactor * bytes;
}

void append(Logprobs& logprobs, const PickResult& result) {
  logprobs.values.push_back(result.logprob);
  logprobs.ranks.push_back(result.rank);
  logprobs.top.insert(logprobs.top.end(), result.top, result.top + logprobs.top_count);
}

Pick pick_of(const SamplingParams& sampling) {
  // Below this, logits divided by the temperature could overflow, and the result is greedy anyway.
  constexpr float kColdestTemperature = 1e-5F;
  return {.top_count = sampling.logprobs.value_or(Pick::kNone),
          .temperature = sampling.temperature < kColdestTemperature ? 0 : sampling.temperature,
          .top_k = std::max(sampling.top_k, 0),
          .top_p = sampling.top_p,
          .min_p = sampling.min_p,
          .presence_penalty = sampling.presence_penalty,
          .frequency_penalty = sampling.frequency_penalty,
          .repetition_penalty = sampling.repetition_penalty};
}

bool is_finite(const Outcome& outcome) {
  const auto has_token = [](const PickResult& result) {
    return result.token != PickResult::kNotFinite;
  };
  return std::ranges::all_of(outcome.scores, has_token) &&
         (outcome.sample == nullptr || has_token(*outcome.sample));
}

}  // namespace

int64_t Job::bytes_bound(const Request& request, size_t piece_count, int prepaid_tokens,
                         size_t end_token_count) {
  const SamplingParams& sampling = request.sampling;
  const auto prompt_tokens = std::ssize(request.prompt);
  constexpr int64_t kMatcherBytesPerStopByte = 16;
  int64_t stop_bytes = 0;
  for (const std::string& stop : sampling.stop) stop_bytes += 64 + std::ssize(stop);

  const int64_t edits = std::ssize(sampling.logit_bias) + std::ssize(sampling.stop_token_ids) +
                        static_cast<int64_t>(end_token_count) +
                        (sampling.repetition_penalty != 1 ? prompt_tokens : 0);
  constexpr int64_t kPieceBytes = 256;
  const int64_t choice_bytes =
      4 * kKiB + static_cast<int64_t>(piece_count) * kPieceBytes + std::ssize(request.cache_salt) +
      stop_bytes * kMatcherBytesPerStopByte + prompt_tokens * kCacheBytesPerToken +
      kGrowthFactor * (prompt_tokens * kTokenBytes + edits * int64_t{sizeof(LogitEdit)});
  return prompt_tokens * (kGrowthFactor * kTokenBytes + logprob_bytes(sampling.prompt_logprobs)) +
         2 * kKiB + rule_bytes(sampling) + sampling.n * choice_bytes +
         output_bytes(sampling, prepaid_tokens);
}

Job::Job(std::shared_ptr<GenerationState> state, std::vector<PromptPiece> pieces,
         const Tokenizer& tokenizer, std::span<const TokenId> end_tokens, int prepaid_tokens,
         MaskMaker& mask_maker)
    : state_(std::move(state)),
      sampling_(state_->request.sampling),
      stop_tokens_(sampling_.stop_token_ids),
      open_choices_(sampling_.n),
      prepaid_bytes_(output_bytes(sampling_, prepaid_tokens)),
      arrival_{std::chrono::steady_clock::now(), *sampling_.max_tokens},
      mask_maker_(mask_maker) {
  const Request& request = state_->request;
  if (!sampling_.ignore_eos) end_tokens_.assign(end_tokens.begin(), end_tokens.end());
  std::ranges::sort(stop_tokens_);
  for (const std::string& marker : request.kept_markers) {
    if (const std::optional<TokenId> token = tokenizer.find_token(marker)) {
      kept_tokens_.push_back(*token);
    }
  }
  std::ranges::sort(kept_tokens_);
  std::vector<TokenId> barred;
  // Where there are masks they bar these, since a format can need its end sooner.
  if (sampling_.min_tokens > 0 && !needs_masks(sampling_)) {
    barred = stop_tokens_;
    barred.insert(barred.end(), end_tokens_.begin(), end_tokens_.end());
  }

  SequenceSpec spec{.prompt = request.prompt,
                    .max_output_tokens = *sampling_.max_tokens,
                    .min_output_tokens = sampling_.min_tokens,
                    .may_stop_early = !end_tokens_.empty() || !stop_tokens_.empty() ||
                                      !sampling_.stop.empty() || needs_masks(sampling_),
                    .sampling = pick_of(sampling_),
                    .is_masked = needs_masks(sampling_)};
  if (spec.is_masked) {
    masks_ = std::make_shared<RequestMasks>();
    masks_->state = state_;
    masks_->choices.resize(sampling_.n);
  }
  spec.edits = LogitEdits(spec.sampling, request.prompt, sampling_.logit_bias, barred);
  if (!request.cache_salt.empty()) spec.key_extras.push_back({0, request.cache_salt});
  for (const PromptPiece& piece : pieces) {
    const Digest& key = piece.image->key;
    if (piece.index == 0) spec.key_extras.push_back({piece.first_token, {key.begin(), key.end()}});
  }
  spec.pieces = std::move(pieces);
  // In a chat, the first end token closes the system message.
  if (const auto end = std::ranges::find_first_of(request.prompt, end_tokens);
      end != request.prompt.end()) {
    spec.opening_tokens = static_cast<int>(end - request.prompt.begin());
  }
  specs_.assign(sampling_.n, spec);
  choices_.reserve(sampling_.n);
  // A format has matched the first token's leading space too.
  const bool keeps_leading_space = request.continues_text || sampling_.format;
  for (int index = 0; index < sampling_.n; ++index) {
    specs_[index].sampling.seed = *sampling_.seed + kGoldenGamma * static_cast<uint64_t>(index);
    choices_.push_back({Detokenizer(tokenizer, sampling_.skip_special_tokens, keeps_leading_space),
                        StopMatcher(sampling_.stop, sampling_.include_stop_str_in_output)});
  }

  specs_.front().prompt_top_count = sampling_.prompt_logprobs;
  if (sampling_.prompt_logprobs) {
    prompt_logprobs_ = Logprobs{.top_count = *sampling_.prompt_logprobs};
    prompt_logprobs_->values.reserve(request.prompt.size());
    prompt_logprobs_->ranks.reserve(request.prompt.size());
    prompt_logprobs_->top.reserve(request.prompt.size() * *sampling_.prompt_logprobs);
  }
}

void Job::start(Scheduler& scheduler) {
  for (const PromptPiece& piece : specs_.front().pieces) piece.image->owner = first_id();
  for (int index = 0; index < choice_count(); ++index) {
    specs_[index].id = first_id() + index;
    if (index > 0) specs_[index].leader = first_id();
    scheduler.add(std::move(specs_[index]));
  }
  specs_ = {};
  if (masks_) mask_maker_.begin(masks_);
}

void Job::accept_mask(const Inbox::MaskNews& news, Scheduler& scheduler) {
  for (SequenceId id = news.id; id < news.id + news.count; ++id) {
    choices_[id - first_id()].mask_meaning = news.meaning;
    scheduler.set_mask(id, news.mask, news.meaning.holds_for_good);
  }
}

std::optional<FinishReason> Job::accept(const Outcome& outcome, Scheduler& scheduler) {
  if (!is_finite(outcome)) {
    fail(Error(ErrorKind::kInternal,
               "no token could be picked: the model's logits are not finite, so its weights may be "
               "damaged, or the request bars every token"),
         &scheduler);
    return std::nullopt;
  }
  for (const PickResult& score : outcome.scores) append(*prompt_logprobs_, score);
  if (outcome.sample == nullptr && !outcome.is_exhausted) return std::nullopt;

  const auto index = static_cast<int>(outcome.id - first_id());
  Choice& choice = choices_[index];
  std::string text;
  std::optional<Ending> ending;
  if (outcome.sample != nullptr) ending = read_token(choice, outcome.sample->token, text);
  if (!ending && outcome.is_exhausted) ending = flush(choice, {FinishReason::kLength}, text);
  if (outcome.sample != nullptr && !try_charge_token(std::ssize(text))) {
    fail(Error(ErrorKind::kOverloaded, "the memory for replies is full; try again shortly"),
         &scheduler);
    return std::nullopt;
  }
  if (ending) {
    choice.is_open = false;
    if (--open_choices_ == 0) leave_queue();
    scheduler.remove(outcome.id);
    if (masks_) masks_->choices[index].reset();
  } else if (masks_ && !choice.mask_meaning.holds_for_good) {
    mask_maker_.advance(masks_, index, outcome.sample->token);
  }
  deliver(outcome, text, ending);
  return ending ? std::optional(ending->reason) : std::nullopt;
}

void Job::fail(const Error& error, Scheduler* scheduler) {
  for (int index = 0; index < choice_count(); ++index) {
    if (std::exchange(choices_[index].is_open, false) && scheduler != nullptr) {
      scheduler->remove(first_id() + index);
    }
  }
  if (std::exchange(open_choices_, 0) > 0) leave_queue();
  if (masks_) masks_->is_cancelled = true;
  state_->deliver([&](GenerationOutput& output) {
    output.error = error;
    output.finished = true;
  });
}

// Before the last output, so that a caller who follows up at once finds its place free.
void Job::leave_queue() {
  const std::lock_guard lock(state_->inbox->mutex);
  state_->inbox->queued_sequences -= choice_count();
}

std::optional<Job::Ending> Job::read_token(Choice& choice, TokenId token, std::string& text) const {
  ++choice.token_count;
  if (std::ranges::find(end_tokens_, token) != end_tokens_.end()) return flush(choice, {}, text);
  const bool is_stop_token = std::ranges::binary_search(stop_tokens_, token);
  if (choice.mask_meaning.ends_reply && !is_stop_token) return flush(choice, {}, text);
  if (!is_stop_token || sampling_.include_stop_str_in_output) {
    std::string piece;
    choice.detokenizer.push(token, piece,
                            (choice.mask_meaning.is_in_format && !is_stop_token) ||
                                std::ranges::binary_search(kept_tokens_, token));
    if (choice.token_count < sampling_.min_tokens) {
      text += piece;
    } else if (const std::optional<size_t> stop_index = choice.stop_matcher.push(piece, text)) {
      return Ending{.stop_index = stop_index};
    }
  }
  if (is_stop_token) return flush(choice, {.stop_token = token}, text);
  return std::nullopt;
}

// What the detokenizer held back can still complete a stop string.
Job::Ending Job::flush(Choice& choice, Ending ending, std::string& text) const {
  std::string piece;
  choice.detokenizer.finish(piece);
  if (const std::optional<size_t> stop_index = choice.stop_matcher.push(piece, text)) {
    return {.stop_index = stop_index};
  }
  choice.stop_matcher.finish(text);
  return ending;
}

bool Job::try_charge_token(int64_t text_bytes) {
  prepaid_bytes_ -= output_token_bytes(sampling_) + kGrowthFactor * text_bytes;
  if (prepaid_bytes_ >= 0) return true;
  const int64_t more_bytes = 4 * kKiB - prepaid_bytes_;
  prepaid_bytes_ += more_bytes;
  return state_->growth_charge.try_resize(state_->growth_charge.bytes() + more_bytes);
}

void Job::deliver(const Outcome& outcome, const std::string& text,
                  const std::optional<Ending>& ending) {
  const auto index = static_cast<int>(outcome.id - first_id());
  state_->deliver([&](GenerationOutput& output) {
    // The other choices wait for the first to compute the prompt, so it speaks first.
    if (index == 0) output.cached_prompt_tokens = outcome.cached_prompt_tokens;
    if (prompt_logprobs_) output.prompt_logprobs = std::exchange(prompt_logprobs_, std::nullopt);
    output.finished = is_done();

    auto choice = std::ranges::lower_bound(output.choices, index, {}, &ChoiceOutput::index);
    if (choice == output.choices.end() || choice->index != index) {
      choice = output.choices.insert(
          choice, {.index = index, .logprobs = {.top_count = sampling_.logprobs.value_or(0)}});
    }
    choice->text += text;
    if (outcome.sample != nullptr) {
      choice->tokens.push_back(outcome.sample->token);
      if (sampling_.logprobs) append(choice->logprobs, *outcome.sample);
    }
    if (!ending) return;
    choice->finish_reason = ending->reason;
    choice->stop_token = ending->stop_token;
    if (ending->stop_index) choice->stop_string = sampling_.stop[*ending->stop_index];
  });
}

}  // namespace plimsoll
