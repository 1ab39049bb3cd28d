#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/generation_defaults.h"
#include "device/device.h"
#include "engine/engine_options.h"
#include "engine/engine_state.h"
#include "engine/engine_stats.h"
#include "engine/generation.h"
#include "engine/request.h"
#include "engine/runtime.h"
#include "plan/plan.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// What sleeping or pausing does with unfinished requests.
enum class Unfinished {
  kAbort,  // they end with kUnavailable
  kWait,   // they finish first
  kKeep,   // they go on after wake_up()
};

struct Turns;

// What a model holds of its device, without the context. With ranks, it is the sum of theirs.
struct EngineStanding {
  int64_t device_bytes = 0;
  int64_t awake_bytes = 0;                    // at least
  std::optional<std::string> waking_problem;  // until it has woken again
};

// One model, loaded and stepping on its own thread. Any thread may call it.
class Engine {
 public:
  // Plans, downloads and loads, logging what it decides. Throws before any weight is downloaded
  // if the model does not fit. With `turns` it starts asleep, and wakes in its turn.
  Engine(Runtime& runtime, EngineOptions options, Turns* turns = nullptr);
  // Ends unfinished requests with kUnavailable, and gives all memory back.
  ~Engine();

  // Throws at once for a request that is invalid (kInvalidInput), can never fit (kDoesNotFit) or
  // finds the queue or the request memory full (kOverloaded). `on_output` is called on the step
  // thread when output arrives and none was waiting. It must be quick and must not touch the
  // Generation. It is never called once the Generation is destroyed. A format is compiled later,
  // so what is wrong with it comes as the generation's error, before any output.
  Generation submit(Request request, std::function<void()> on_output = {});

  // Throws what submit() would for so many images, so that they need not be fetched.
  void check_images(size_t count, std::string_view first_place) const;
  const MediaPolicy& image_sources() const;
  // The prompt as submit() would make it.
  std::vector<TokenId> prompt_with_images(Request request) const;

  const ChatTemplate* chat_template() const;  // null if the model has none
  // With the model's template, or with `instead`. Throws kInvalidInput if there is neither.
  // A message's content is a string, or with images a list of {"type": "image"} and text parts.
  std::vector<TextSpan> render_chat(const Json& messages, const ChatRenderOptions& options,
                                    const ChatTemplate* instead = nullptr) const;
  // Renders a chat, and tokenizes it under a charge of its own.
  std::vector<TokenId> encode_chat(const Json& messages, const ChatRenderOptions& options,
                                   bool add_special_tokens = false,
                                   const ChatTemplate* instead = nullptr) const;

  // Charges host memory that serving a request needs, or grows such a charge to `bytes`. `what`
  // names it in the error: kDoesNotFit if so much can never be had, kOverloaded if not now.
  Reservation charge_request(int64_t bytes, std::string_view what) const;
  void grow_request_charge(Reservation& charge, int64_t bytes, std::string_view what) const;
  void check_could_be_charged(int64_t bytes, std::string_view what) const;

  const Tokenizer& tokenizer() const;
  const NamedTokens& named_tokens() const;
  const std::filesystem::path& model_folder() const;  // that of its tokenizer and template
  int vocabulary_size() const;  // the model's rows, which can exceed the tokenizer's size
  // With the values of the model's generation_config.json.
  const SamplingParams& default_sampling() const;
  // What the user's max_new_tokens holds every reply to.
  std::optional<int> max_reply_tokens() const;
  const Plan& plan() const;
  EngineStats stats() const;
  // Nothing while the engine is well; otherwise what is wrong.
  std::optional<std::string> health_problem() const;

  EngineState state() const;
  // Asleep or paused, but not where it only waits for its next turn.
  bool is_halted() const;
  EngineStanding standing() const;

  // These return at once. A future is ready when the work is done, and may be dropped. It holds an
  // Error if the work failed, if a later call overtook it, or if the engine ended first.

  // Gives back everything on the device, the context too. Until wake_up(), submit() throws
  // kAsleep; an engine that fell asleep by itself wakes for the next request instead.
  std::future<void> sleep(Unfinished unfinished);
  // Stops stepping and keeps the memory. New requests wait for wake_up().
  std::future<void> pause(Unfinished unfinished);
  // Ends a sleep or a pause. If the memory cannot be had, the error names who holds it, and the
  // engine sleeps on.
  std::future<void> wake_up();
  // Has one that takes turns ask for its next, for a request that it has no room for while asleep.
  void summon();
  // For shutting down: ends a pause, and a sleep that has kept requests, so that they finish.
  void finish_held_requests();
  // No later request reuses what earlier ones computed.
  std::future<void> reset_prefix_cache();
  // Drops the images that are kept by id. Requests that have theirs already go on.
  void reset_mm_cache();

  // Times the device between two steps.
  HardwareLimits measure_hardware();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// Plans from config.json alone: no weight is downloaded, and no GPU context is created. With
// kCuda and no GPU, it needs a limit or `gpu_name`, and says what it assumed.
Plan plan_model(const RuntimeOptions& runtime, const EngineOptions& options,
                const std::optional<std::string>& gpu_name = {});

}  // namespace plimsoll
