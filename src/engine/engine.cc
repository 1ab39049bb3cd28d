#include "engine/engine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "base/stage_timer.h"
#include "device/sampling_math.h"
#include "engine/chat_parts.h"
#include "engine/deployment.h"
#include "engine/image_binder.h"
#include "engine/listed_pools.h"
#include "engine/machine.h"
#include "engine/mask_maker.h"
#include "engine/model_text.h"
#include "engine/neighbours/neighbours.h"
#include "engine/replicas.h"
#include "engine/request_room.h"
#include "engine/text_only.h"
#include "runner/checkpoint_check.h"

namespace plimsoll {

struct Engine::Parts {
  Parts(Runtime& owner, EngineOptions engine_options, Turns* shared_turns)
      : runtime(owner),
        turns(shared_turns),
        options(std::move(engine_options)),
        host_claim(runtime.host_ledger().open_claim()),
        request_claim(runtime.host_ledger().open_claim()),
        named_images_claim(runtime.host_ledger().open_claim()),
        deployment(runtime, options, turns),
        presence({[this] { return listing(); }, [this] { give_back_and_wait(); },
                  options.on_stop_request}) {}

  int vocabulary_size() const { return model->spec().vocabulary_size; }

  const Fit& fit() const { return deployment.fit(); }

  // Plans, and only then fetches the rest.
  void load() {
    StageTimer timer;
    const std::unique_ptr<ModelSource> source = ModelSource::open(options.model, options.source);
    const std::filesystem::path folder = source->folder();
    const Config config = config_for(*source, options);
    has_vision_config = config.has("vision_config");
    if (has_vision_config && !options.images.wants_tower()) {
      unread_placeholders = PlaceholderFinder(config);
    }
    model = make_model(config);
    deployment.plan(model);
    timer.finished("planning");

    source->fetch_text_files();
    text = ModelText::load(folder, options, vocabulary_size(), host_claim);
    timer.finished("reading the tokenizer");
    source->fetch_weights();
    auto checkpoint = std::make_unique<Safetensors>(folder);
    model = match_checkpoint(model, config, *checkpoint);
    try {
      deployment.start(model, std::move(checkpoint), folder, config, host_claim);
      promise_floors();
      start_stepping();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnavailable) throw;
      throw Error(error.kind(), error.what() + runtime.describe_holders());
    }
  }

  // Beside the device's own.
  std::vector<Seat::Promise> list_promises() {
    const Budget& budget = fit().budget;
    const int64_t own_bytes = host_claim.used_bytes() + tensor_list_bytes(model->spec());
    std::vector<Seat::Promise> promises = {
        {host_claim, std::min(own_bytes, budget.host_floor_bytes), budget.host_floor_bytes},
        {request_claim, asleep_request_bytes(model->spec()), budget.request_floor_bytes},
        {named_images_claim, budget.named_images_bytes, budget.named_images_bytes}};
    for (Claim& claim : decoding_claims) promises.push_back({claim, 0, budget.decoding_bytes});
    return promises;
  }

  void promise_floors() {
    const Budget& budget = fit().budget;
    request_claim.set_cap(budget.request_cap_bytes);
    named_images_claim.set_cap(budget.named_images_bytes);
    for (int replica = 0; replica < options.fit.split.replicas; ++replica) {
      decoding_claims.emplace_back(runtime.host_ledger().open_claim())
          .set_cap(budget.decoding_bytes);
    }
    const std::vector<Seat::Promise> promises = list_promises();
    const bool has_room = std::ranges::all_of(promises, [&](const Seat::Promise& promise) {
      return promise.claim.try_set_floor(turns != nullptr ? promise.asleep_bytes
                                                          : promise.awake_bytes);
    });
    if (has_room && turns != nullptr) {
      seat.emplace(*turns, Seat::Promise{*deployment.device_claim(), 0, budget.device_floor_bytes},
                   promises, runtime.machine().sizing->traits().is_host);
      log_info("{} loads when it is first used, and then needs {}.", options.model,
               format_byte_size(seat->need().device_bytes));
    }
    if (has_room) return;
    fail(ErrorKind::kDoesNotFit,
         "{} does not fit after all: libraries took more of the host's memory than was planned\n"
         "  raise the host's limit a little, or lower --max-model-len from {}",
         options.model, fit().plan.max_model_len);
  }

  void start_stepping() {
    start_mask_maker();
    const std::optional<VisionSpec>& vision = model->spec().vision;
    if (vision) start_image_binder(*vision);
    replicas.emplace(Replicas::Ground{
        runtime, options, host_claim, *mask_maker, vision ? vision->processor : nullptr,
        deployment.residencies(), decoding_claims, seat ? &*seat : nullptr});
    is_stepping = true;
  }

  // Grammars share the memory of requests, whose floor a full cache cannot take.
  void start_mask_maker() {
    constexpr int64_t kLargestCacheBytes = 256 * kMiB;
    GrammarFunds funds{
        .open = [this] { return request_claim.reserve(Account::kGrammars, 0); },
        .grow = [this](Reservation& charge,
                       int64_t bytes) { grow_charge(charge, bytes, "the output format"); }};
    mask_maker.emplace(MaskVocabulary{text->tokenizer, vocabulary_size(), text->end_tokens},
                       std::move(funds),
                       std::min(kLargestCacheBytes, fit().budget.request_floor_bytes / 2));
  }

  void start_image_binder(const VisionSpec& vision) {
    const ImageRoom room{fit().plan.max_model_len, fit().plan.max_image_tokens,
                         fit().budget.decoding_bytes};
    image_binder.emplace(vision, options, text->tokenizer, room, named_images_claim,
                         [this](int64_t bytes, std::string_view what) {
                           Reservation charge = request_claim.reserve(Account::kRequests, 0);
                           grow_charge(charge, bytes, what);
                           return charge;
                         });
  }

  BoundImages bind_images(Request& request) {
    if (image_binder) return image_binder->bind(request);
    if (!request.images.empty()) refuse_image(request.images.front().place);
    if (unread_placeholders.is_in(request.prompt)) refuse_image("a placeholder in the prompt");
    return {};
  }

  [[noreturn]] void refuse_image(std::string_view place) const {
    fail_input("{}: {} reads only text{}", image_name(0, place), options.model,
               !options.images.wants_tower()
                   ? ", since it was started with --language-model-only or with no images allowed"
                   : "; serve a vision model, such as Qwen/Qwen2.5-VL-7B-Instruct");
  }

  void check_could_be_charged(int64_t bytes, std::string_view what) const {
    // Other models' floors last only for their turns.
    const int64_t ceiling_bytes =
        seat ? fit().budget.request_cap_bytes : request_claim.ceiling_bytes();
    check_could_fit(bytes, ceiling_bytes - kConnectionsBytes, what);
  }

  // The requests that wait for a sleeping model must not keep the others from waking.
  void check_may_wait(int64_t more_bytes, int64_t bytes, std::string_view what) const {
    if (!seat || more_bytes <= 0 || state() != EngineState::kAsleep) return;
    const int64_t most_bytes = asleep_request_bytes(model->spec()) + seat->host_slack_bytes();
    if (request_claim.used_bytes() + more_bytes <= most_bytes) return;
    check_could_be_charged(bytes, what);
    fail(
        ErrorKind::kOverloaded,
        "{} would take {}, but until {} has woken its requests can have only {}; try again shortly",
        what, format_byte_size(bytes), options.model, format_byte_size(most_bytes));
  }

  void grow_charge(Reservation& charge, int64_t bytes, std::string_view what) {
    check_may_wait(bytes - charge.bytes(), bytes, what);
    if (charge.try_resize(bytes)) return;
    check_could_be_charged(bytes, what);
    mask_maker->drop_caches();
    if (charge.try_resize(bytes)) return;
    if (runtime.machine().sizing->traits().is_host) runtime.ask_to_give_back();
    refuse_for_now(request_claim, bytes, what);
  }

  EngineState state() const { return is_stepping ? replicas->state() : EngineState::kLoading; }

  int64_t device_bytes() const {
    if (const Claim* const claim = deployment.device_claim()) return claim->used_bytes();
    const bool is_on_cpu = runtime.machine().sizing->traits().is_host;
    int64_t bytes = 0;
    for (const PoolReport& pool : runtime.pools()) {
      if (pool.pid != ::getpid() && pool.is_host() == is_on_cpu) bytes += pool.ledger.charged_bytes;
    }
    return bytes;
  }

  // Where models share a process, each lists only its own.
  EngineListing listing() const {
    EngineListing listing{.pid = ::getpid(),
                          .model = options.model,
                          .url = options.url,
                          .state = std::string(engine_state_name(state())),
                          .device_id = deployment.device_id(),
                          .pools = listed_pools(runtime),
                          .is_share = turns != nullptr};
    if (turns == nullptr) {
      for (const PoolReport& pool : runtime.pools()) {
        (pool.is_host() ? listing.host_bytes : listing.device_bytes) += pool.ledger.charged_bytes;
      }
    } else if (is_stepping) {
      listing.host_bytes = host_claim.used_bytes() + request_claim.used_bytes();
      (runtime.machine().gpu ? listing.device_bytes : listing.host_bytes) += device_bytes();
    }
    return listing;
  }

  void give_back_and_wait() {
    // One that is waking has no cache, and is itself the one who asks.
    if (state() != EngineState::kLoading) replicas->give_back().wait_for(std::chrono::seconds(1));
  }

  int checked_max_tokens(const Request& request) const {
    const int context = fit().plan.max_model_len;
    const auto prompt_tokens = std::ssize(request.prompt);
    if (prompt_tokens == 0) fail_input("the prompt is empty");
    const std::optional<int> wanted = request.sampling.max_tokens;
    const int64_t least_tokens = wanted.value_or(std::max(request.sampling.min_tokens, 1));
    if (prompt_tokens + least_tokens > context) {
      fail(ErrorKind::kDoesNotFit,
           "this model's maximum context length is {} tokens, but the request needs {}: {} in the "
           "prompt and {} for the reply; shorten the prompt{}",
           context, prompt_tokens + least_tokens, prompt_tokens, least_tokens,
           wanted > 1 ? " or lower max_tokens" : "");
    }
    for (const TokenId token : request.prompt) {
      if (token < 0 || token >= vocabulary_size()) {
        fail_input("the prompt holds the token {}, but the model's tokens go from 0 to {}", token,
                   vocabulary_size() - 1);
      }
    }
    return std::min(wanted.value_or(static_cast<int>(context - prompt_tokens)),
                    text->max_reply_tokens.value_or(context));
  }

  Runtime& runtime;
  Turns* const turns;
  const EngineOptions options;
  Claim host_claim;
  Claim request_claim;
  std::vector<Claim> decoding_claims;  // one a replica
  Claim named_images_claim;
  std::shared_ptr<const Model> model;  // before fitting
  bool has_vision_config = false;
  PlaceholderFinder unread_placeholders;
  std::optional<ModelText> text;
  std::optional<ImageBinder> image_binder;
  std::atomic<uint64_t> unseeded_requests = 0;

  // These end in reverse: first all who can reach the loops, then the loops, then the device's
  // state.
  Deployment deployment;
  std::optional<Seat> seat;
  std::optional<MaskMaker> mask_maker;
  std::optional<Replicas> replicas;
  std::atomic<bool> is_stepping = false;
  Tenancy tenancy;
  Presence presence;
};

std::string_view engine_state_name(EngineState state) {
  constexpr std::array<std::string_view, 6> kNames = {"loading", "busy",   "idle",
                                                      "paused",  "asleep", "failed"};
  return kNames[static_cast<size_t>(state)];
}

Engine::Engine(Runtime& runtime, EngineOptions options, Turns* turns)
    : parts_(std::make_unique<Parts>(runtime, std::move(options), turns)) {
  parts_->load();
  parts_->tenancy = runtime.add_tenant([&replicas = *parts_->replicas] { replicas.give_back(); });
}

Engine::~Engine() = default;

Generation Engine::submit(Request request, std::function<void()> on_output) {
  Parts& parts = *parts_;
  SamplingParams& sampling = request.sampling;
  validate(sampling, vocabulary_size());
  if (sampling.thinking_token_budget && !request.reasoning) {
    fail_input(
        "thinking_token_budget needs a model that reasons, and {} shows no sign of it; if it "
        "does, name its format with --reasoning-parser",
        parts.options.model);
  }
  BoundImages images = parts.bind_images(request);
  const int max_tokens = parts.checked_max_tokens(request);
  // Few replies that may fill the context do so, and charging each for that would refuse the rest.
  constexpr int kUsualReplyTokens = 1024;
  const int prepaid_tokens = std::min(max_tokens, sampling.max_tokens.value_or(kUsualReplyTokens));
  sampling.max_tokens = max_tokens;
  if (!sampling.seed)
    sampling.seed = mix_bits(mix_bits(parts.options.seed) + ++parts.unseeded_requests);

  const int64_t job_bytes = Job::bytes_bound(request, images.pieces.size(), prepaid_tokens,
                                             parts.text->end_tokens.size());
  if (images.charged_bytes > 0) {
    check_could_be_charged(images.charged_bytes + job_bytes,
                           "the prompt, its images' files and the reply");
  }
  auto state = std::make_shared<GenerationState>();
  state->charge = charge_request(
      job_bytes, fmt::format("the prompt and {} x {} tokens of reply", sampling.n, prepaid_tokens));
  state->growth_charge = parts.host_claim.reserve(Account::kRequests, 0);
  StepLoop& loop = parts.replicas->choose(request, images.pieces);
  state->request = std::move(request);
  state->images = std::move(images.reports);
  state->on_output = std::move(on_output);
  state->inbox = loop.inbox();
  auto job = std::make_shared<Job>(state, std::move(images.pieces), parts.text->tokenizer,
                                   parts.text->end_tokens, prepaid_tokens, *parts.mask_maker);

  loop.submit(std::move(job), *state);
  return Generation(std::move(state));
}

void Engine::check_images(size_t count, std::string_view first_place) const {
  if (!parts_->image_binder) parts_->refuse_image(first_place);
  parts_->image_binder->check_count(static_cast<int64_t>(count));
}

const MediaPolicy& Engine::image_sources() const {
  return parts_->options.images.sources;
}

std::vector<TokenId> Engine::prompt_with_images(Request request) const {
  parts_->bind_images(request);
  return std::move(request.prompt);
}

const ChatTemplate* Engine::chat_template() const {
  return parts_->text->chat_template ? &*parts_->text->chat_template : nullptr;
}

std::vector<TextSpan> Engine::render_chat(const Json& messages, const ChatRenderOptions& options,
                                          const ChatTemplate* instead) const {
  const ChatTemplate* const chosen = instead != nullptr ? instead : chat_template();
  if (chosen == nullptr) {
    fail_input("{} has no chat template; give one with --chat-template, or send a plain prompt",
               parts_->options.model);
  }
  std::vector<TextSpan> spans = parts_->has_vision_config
                                    ? render_in_its_form(*chosen, messages, options)
                                    : chosen->render(messages, options);
  if (parts_->options.trust_special_tokens) {
    for (TextSpan& span : spans) span.from_caller = false;
  }
  return spans;
}

std::vector<TokenId> Engine::encode_chat(const Json& messages, const ChatRenderOptions& options,
                                         bool add_special_tokens,
                                         const ChatTemplate* instead) const {
  const std::vector<TextSpan> spans = render_chat(messages, options, instead);
  const Reservation charge =
      charge_request(Tokenizer::encoding_bytes_bound(text_bytes(spans)), "tokenizing the chat");
  return tokenizer().encode(spans, add_special_tokens);
}

Reservation Engine::charge_request(int64_t bytes, std::string_view what) const {
  Reservation charge = parts_->request_claim.reserve(Account::kRequests, 0);
  grow_request_charge(charge, bytes, what);
  return charge;
}

void Engine::grow_request_charge(Reservation& charge, int64_t bytes, std::string_view what) const {
  parts_->grow_charge(charge, bytes, what);
}

void Engine::check_could_be_charged(int64_t bytes, std::string_view what) const {
  parts_->check_could_be_charged(bytes, what);
}

const Tokenizer& Engine::tokenizer() const {
  return parts_->text->tokenizer;
}

const NamedTokens& Engine::named_tokens() const {
  return parts_->text->named_tokens;
}

const std::filesystem::path& Engine::model_folder() const {
  return parts_->text->tokenizer_folder;
}

int Engine::vocabulary_size() const {
  return parts_->vocabulary_size();
}

const SamplingParams& Engine::default_sampling() const {
  return parts_->text->default_sampling;
}

std::optional<int> Engine::max_reply_tokens() const {
  return parts_->text->max_reply_tokens;
}

const Plan& Engine::plan() const {
  return parts_->fit().plan;
}

EngineStats Engine::stats() const {
  return parts_->replicas->stats();
}

std::optional<std::string> Engine::health_problem() const {
  return parts_->replicas->health_problem();
}

EngineState Engine::state() const {
  return parts_->state();
}

bool Engine::is_halted() const {
  if (parts_->seat) return parts_->replicas->first().is_told_to_halt();
  const EngineState now = state();
  return now == EngineState::kAsleep || now == EngineState::kPaused;
}

void Engine::summon() {
  if (parts_->seat) parts_->replicas->order_all(&StepLoop::summon);
}

EngineStanding Engine::standing() const {
  return {
      parts_->device_bytes(),
      parts_->seat ? parts_->seat->need().device_bytes : parts_->fit().budget.device_floor_bytes,
      parts_->replicas->waking_problem()};
}

std::future<void> Engine::sleep(Unfinished unfinished) {
  return parts_->replicas->order_all(
      [=](StepLoop& loop, auto answer) { loop.sleep(unfinished, std::move(answer)); });
}

std::future<void> Engine::pause(Unfinished unfinished) {
  return parts_->replicas->order_all(
      [=](StepLoop& loop, auto answer) { loop.pause(unfinished, std::move(answer)); });
}

std::future<void> Engine::wake_up() {
  return parts_->replicas->order_all(&StepLoop::wake_up);
}

void Engine::finish_held_requests() {
  parts_->replicas->order_all(&StepLoop::finish_held_requests);
}

std::future<void> Engine::reset_prefix_cache() {
  return parts_->replicas->reset_prefix_cache();
}

void Engine::reset_mm_cache() {
  if (parts_->image_binder) parts_->image_binder->forget_ids();
}

HardwareLimits Engine::measure_hardware() {
  HardwareLimits limits;
  auto answer = std::make_shared<Completion>();
  std::future<void> future = answer->future();
  parts_->replicas->first().measure_hardware(limits, std::move(answer));
  future.get();
  return limits;
}

}  // namespace plimsoll
