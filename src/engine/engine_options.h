#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "checkpoint/generation_defaults.h"
#include "checkpoint/model_source.h"
#include "engine/image_settings.h"
#include "plan/fit_options.h"

namespace plimsoll {

struct EngineOptions {
  std::string model;          // a folder or a hub id
  ModelSourceOptions source;  // its is_cancelled also ends loading
  FitOptions fit;
  std::optional<std::string> chat_template;  // Jinja source that replaces the model's
  std::optional<std::string> default_chat_template_kwargs;  // a JSON object, under each request's
  std::optional<std::string> tokenizer;  // a folder or a hub id, instead of the model's own
  std::optional<std::string> tokenizer_revision;
  GenerationOptions generation;
  ImageSettings images;
  bool trust_special_tokens = false;  // obey special tokens typed inside messages
  bool enable_prefix_caching = true;
  bool reserve = false;              // take the plan's peak at start, and keep it
  double idle_release_seconds = 60;  // after this long without work, caches and scratch go back
  // After this long without work everything goes back, the context too, until the next request.
  std::optional<double> sleep_after_seconds;
  double stall_seconds = 120;       // so long without progress is a health_problem()
  double memory_wait_seconds = 10;  // how long a request waits for memory that a neighbour holds
  int max_queued_sequences = 4096;  // waiting and running together
  uint64_t seed = 0;                // for requests that bring none

  // For `plimsoll ps` and `plimsoll stop`. The hook is called on another thread, also during
  // loading.
  std::string url;
  std::function<void()> on_stop_request;
};

}  // namespace plimsoll
