#include "engine/engine.h"

#include <chrono>
#include <future>

#include "base/log.h"
#include "device/sampling_math.h"
#include "engine/machine.h"
#include "engine/model_text.h"
#include "engine/step_loop.h"
#include "plan/planner.h"
#include "runner/weight_loader.h"

namespace plimsoll {
namespace {

Config read_config(const ModelSource& source) {
  return Config::read(source.folder() / "config.json");
}

Fit fit_on(const Machine& machine, const Surroundings& around, const Model& model,
           const EngineOptions& options) {
  return fit_model(
      {options.model,
       model,
       *machine.sizing,
       options.fit,
       around,
       {machine.device_limit.origin + machine.describe_holders(), machine.device_limit.flag},
       {machine.host_limit.origin, machine.host_limit.flag}});
}

void announce(const Plan& plan) {
  log_info("{} on {}: weights {}, at least {} and at most {}, under a limit of {}", plan.model,
           plan.device.name, format_byte_size(plan.weights_bytes),
           format_byte_size(plan.device.floor_bytes), format_byte_size(plan.device.peak_bytes),
           format_byte_size(plan.device.limit_bytes));
  log_info("The context is {} tokens, and {} such requests can run at once.", plan.max_model_len,
           plan.concurrent_longest_requests);
  for (const std::string& decision : plan.decisions) log_info("{}", decision);
  for (const std::string& warning : plan.warnings) log_warning("{}", warning);
}

// Logs how long each stage of start-up took.
class StageTimer {
 public:
  void finished(std::string_view stage) {
    const auto now = std::chrono::steady_clock::now();
    log_debug("{}: {:.3f} s", stage, std::chrono::duration<double>(now - start_).count());
    start_ = now;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

struct Engine::Parts {
  Parts(Runtime& owner, EngineOptions engine_options)
      : runtime(owner),
        options(std::move(engine_options)),
        device_claim(runtime.device_ledger().open_claim()),
        host_claim(runtime.host_ledger().open_claim()),
        request_claim(runtime.host_ledger().open_claim()) {}

  int vocabulary_size() const { return model->spec().vocabulary_size; }

  void make_plan() {
    fit = fit_on(runtime.machine(), runtime.surroundings(vocabulary_size()), *model, options);
    if (!fit.plan.fits) throw Error(ErrorKind::kDoesNotFit, fit.plan.refusal);
  }

  void load_device_state(const Safetensors& checkpoint, StageTimer& timer) {
    device = runtime.share_device();
    timer.finished("opening the device");
    make_plan();  // again, now that the context is measured
    announce(fit.plan);
    runtime.measure_program_around([&] {
      runner = std::make_unique<Runner>(*device, *model, fit.budget.shape,
                                        RunnerClaims{device_claim, host_claim});
      timer.finished("mapping the weights");
      runner->warm_up();
    });
    timer.finished("warming up");
    runner->load(checkpoint, options.source.is_cancelled);
    timer.finished("reading the weights");
  }

  void claim_floors() {
    const Budget& budget = fit.budget;
    request_claim.set_cap(budget.request_cap_bytes);
    // Foreign bytes beyond their allowance are charged already, and come on top of the floor.
    const int64_t device_floor_bytes = budget.device_floor_bytes + runner->unplanned_bytes();
    if (!device_claim.try_set_floor(device_floor_bytes) ||
        !host_claim.try_set_floor(budget.host_floor_bytes) ||
        !request_claim.try_set_floor(budget.request_floor_bytes)) {
      fail(ErrorKind::kDoesNotFit,
           "{} does not fit after all: drivers and libraries took more than was planned for them\n"
           "  raise the limits a little, or lower --max-model-len from {}",
           options.model, fit.plan.max_model_len);
    }
  }

  int checked_max_tokens(const Request& request) const {
    const int context = fit.plan.max_model_len;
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
    return wanted.value_or(static_cast<int>(context - prompt_tokens));
  }

  // With the inbox's mutex held.
  void check_room(const Inbox& inbox, int sequences) const {
    if (inbox.closed_because) throw Error(*inbox.closed_because);
    const int most = options.max_queued_sequences;
    if (inbox.queued_sequences + sequences <= most) return;
    if (sequences > most) {
      fail(ErrorKind::kDoesNotFit, "n is {}, but the queue holds {} (--max-num-queued-reqs)",
           sequences, most);
    }
    fail(ErrorKind::kOverloaded,
         "the queue is full, with {} of {} sequences (--max-num-queued-reqs); try again shortly",
         inbox.queued_sequences, most);
  }

  Runtime& runtime;
  const EngineOptions options;
  Claim device_claim;
  Claim host_claim;
  Claim request_claim;
  std::unique_ptr<Model> model;
  Fit fit;
  std::optional<ModelText> text;
  std::atomic<uint64_t> unseeded_requests = 0;

  // All that is on the device. It ends in reverse: the loop, the runner, then the context.
  std::shared_ptr<Device> device;
  std::unique_ptr<Runner> runner;
  std::unique_ptr<StepLoop> loop;
  std::shared_ptr<const std::function<void()>> give_back;
};

Engine::Engine(Runtime& runtime, EngineOptions options)
    : parts_(std::make_unique<Parts>(runtime, std::move(options))) {
  Parts& parts = *parts_;
  StageTimer timer;
  const std::unique_ptr<ModelSource> source =
      ModelSource::open(parts.options.model, parts.options.source);
  const Config config = read_config(*source);
  parts.model = make_model(config);
  parts.make_plan();
  timer.finished("planning");

  source->fetch_text_files();
  parts.text =
      ModelText::load(source->folder(), parts.options, parts.vocabulary_size(), parts.host_claim);
  timer.finished("reading the tokenizer");
  source->fetch_weights();
  const Safetensors checkpoint(source->folder());
  if (const std::optional<TensorTie> tie = parts.model->spec().tie;
      tie && contradicts(checkpoint, *tie)) {
    log_warning(
        "config.json sets {}, but the stored {} differs from {}, so it is used, as transformers "
        "does",
        tie->config_field, tie->tied_name, tie->used_name);
    parts.model = make_model(config.with_flag(tie->config_field, false));
  }
  check_checkpoint(parts.model->spec(), checkpoint);
  timer.finished("checking the weights");

  const Machine& machine = runtime.machine();
  try {
    parts.load_device_state(checkpoint, timer);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    throw Error(error.kind(), error.what() + machine.describe_holders());
  }
  parts.claim_floors();
  parts.loop = std::make_unique<StepLoop>(
      StepLoop::Dependencies{*parts.runner, parts.device_claim, machine.sizing->traits(),
                             parts.options, [&machine] { return machine.describe_holders(); }});
  // What is reserved never comes back, so requests must not count on it.
  if (parts.options.reserve) {
    PLIMSOLL_CHECK(parts.device_claim.try_set_floor(parts.device_claim.used_bytes()));
  }
  parts.give_back = std::make_shared<const std::function<void()>>([inbox = parts.loop->inbox()] {
    inbox->post([&] { inbox->mail.asks_to_give_back = true; });
  });
  runtime.add_tenant(parts.give_back);
}

Engine::~Engine() = default;

Generation Engine::submit(Request request, std::function<void()> on_output) {
  Parts& parts = *parts_;
  SamplingParams& sampling = request.sampling;
  validate(sampling, vocabulary_size());
  const int max_tokens = parts.checked_max_tokens(request);
  // Few replies that may fill the context do so, and charging each for that would refuse the rest.
  constexpr int kUsualReplyTokens = 1024;
  const int prepaid_tokens = sampling.max_tokens.value_or(std::min(max_tokens, kUsualReplyTokens));
  sampling.max_tokens = max_tokens;
  if (!sampling.seed)
    sampling.seed = mix_bits(mix_bits(parts.options.seed) + ++parts.unseeded_requests);

  auto state = std::make_shared<GenerationState>();
  state->charge = charge_request(
      Job::bytes_bound(request, prepaid_tokens, parts.text->end_tokens.size()),
      fmt::format("the prompt and {} x {} tokens of reply", sampling.n, prepaid_tokens));
  state->growth_charge = parts.host_claim.reserve(Account::kRequests, 0);
  state->request = std::move(request);
  state->on_output = std::move(on_output);
  state->inbox = parts.loop->inbox();
  auto job =
      std::make_shared<Job>(state, parts.text->tokenizer, parts.text->end_tokens, prepaid_tokens);

  Inbox& inbox = *state->inbox;
  inbox.post([&] {
    parts.check_room(inbox, job->choice_count());
    inbox.queued_sequences += job->choice_count();
    state->first_id = std::exchange(inbox.next_id, inbox.next_id + job->choice_count());
    inbox.mail.arrivals.push_back(std::move(job));
  });
  return Generation(std::move(state));
}

std::vector<TextSpan> Engine::render_chat(const Json& messages,
                                          const ChatRenderOptions& options) const {
  const std::optional<ChatTemplate>& chat_template = parts_->text->chat_template;
  if (!chat_template) {
    fail_input("{} has no chat template; give one with --chat-template, or send a plain prompt",
               parts_->options.model);
  }
  std::vector<TextSpan> spans = chat_template->render(messages, options);
  if (parts_->options.trust_special_tokens) {
    for (TextSpan& span : spans) span.from_caller = false;
  }
  return spans;
}

std::vector<TokenId> Engine::encode_chat(const Json& messages, const ChatRenderOptions& options,
                                         bool add_special_tokens) const {
  const std::vector<TextSpan> spans = render_chat(messages, options);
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
  if (charge.try_resize(bytes)) return;
  const Claim& claim = parts_->request_claim;
  // A server's connections are always there, so waiting never frees quite all of the ceiling.
  constexpr int64_t kStandingBytes = 2 * kMiB;
  const int64_t most_bytes = claim.ceiling_bytes() - kStandingBytes;
  if (bytes > most_bytes) {
    fail(ErrorKind::kDoesNotFit,
         "{} would take {}, but requests can have at most {} of the host's memory; send less, or "
         "raise the limit",
         what, format_byte_size(bytes), format_byte_size(most_bytes));
  }
  if (parts_->runtime.machine().sizing->traits().is_host) parts_->runtime.ask_to_give_back();
  fail(ErrorKind::kOverloaded,
       "{} would take {}, but only {} is free while other requests hold {}; try again shortly",
       what, format_byte_size(bytes),
       format_byte_size(std::max<int64_t>(claim.available_bytes(), 0)),
       format_byte_size(claim.used_bytes()));
}

const Tokenizer& Engine::tokenizer() const {
  return parts_->text->tokenizer;
}

int Engine::vocabulary_size() const {
  return parts_->vocabulary_size();
}

const SamplingParams& Engine::default_sampling() const {
  return parts_->text->default_sampling;
}

const Plan& Engine::plan() const {
  return parts_->fit.plan;
}

EngineStats Engine::stats() const {
  return parts_->loop->stats();
}

std::optional<std::string> Engine::health_problem() const {
  return parts_->loop->health_problem();
}

HardwareLimits Engine::measure_hardware() {
  auto task = std::make_shared<std::packaged_task<HardwareLimits()>>(
      [this] { return parts_->runner->measure_limits(); });
  std::future<HardwareLimits> limits = task->get_future();
  Inbox& inbox = *parts_->loop->inbox();
  inbox.post([&] {
    parts_->check_room(inbox, 0);
    inbox.mail.commands.emplace_back([task = std::move(task)] { (*task)(); });
  });
  return limits.get();
}

Plan plan_model(const RuntimeOptions& runtime, const EngineOptions& options,
                const std::optional<std::string>& gpu_name) {
  const Machine machine = Machine::for_planning(runtime, gpu_name);
  const std::unique_ptr<Model> model =
      make_model(read_config(*ModelSource::open(options.model, options.source)));
  Plan plan =
      fit_on(machine, machine.surroundings(model->spec().vocabulary_size), *model, options).plan;
  plan.assumptions = machine.assumptions;
  if (plan.host) {
    const DeviceTraits& traits = machine.sizing->traits();
    plan.assumptions.push_back(
        fmt::format("The driver's context is taken to be {}; starting the engine measures it.",
                    format_byte_size(traits.context_bytes)));
  }
  plan.warnings.insert(plan.warnings.begin(), machine.warnings.begin(), machine.warnings.end());
  return plan;
}

}  // namespace plimsoll
