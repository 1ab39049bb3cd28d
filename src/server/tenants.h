#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "server/repository/repository.h"

namespace plimsoll {

// What one server serves: a language model, a model repository, or both. They outlive the server.
struct Tenants {
  Runtime& runtime;
  Engine* engine = nullptr;
  std::vector<std::string> model_names;  // the engine's; replies carry the first
  Repository* repository = nullptr;

  // Null without a repository.
  PipelineService* pipelines() const;

  // For what belongs to neither, such as a connection.
  Reservation charge_request(int64_t bytes, std::string_view what) const;
  std::optional<std::string> health_problem() const;
  // Whether all of them sleep, or the engine is paused.
  bool is_sleeping() const;
  // GET /memory.
  std::string memory_json() const;
};

// A pause counts, since it is sleep at level 0.
bool is_sleeping(const Engine& engine);

// What a request that needs a language model is told.
[[noreturn]] void refuse_without_engine(std::string_view what);

}  // namespace plimsoll
