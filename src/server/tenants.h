#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "server/repository/repository.h"

namespace plimsoll {

// A language model, as clients know it.
struct NamedModel {
  std::vector<std::string> names;  // replies carry the first
  Engine* engine = nullptr;
  std::string failure;  // instead of it
};

// What one server serves: language models, a model repository, or both. They outlive the server.
struct Tenants {
  Runtime& runtime;
  std::vector<NamedModel> models;  // if there are any, one at least has an engine
  Repository* repository = nullptr;

  std::vector<Engine*> engines() const;
  // Throws what the client should be told. The name may be left out if there is one model.
  size_t find_model(const std::optional<std::string>& name) const;
  Engine& engine_of(const std::optional<std::string>& name) const {
    return *models[find_model(name)].engine;
  }

  // Null without a repository.
  PipelineService* pipelines() const;

  // For what belongs to neither, such as a connection.
  Reservation charge_request(int64_t bytes, std::string_view what) const;
  std::optional<std::string> health_problem() const;
  // Whether all of them sleep, or all engines are paused.
  bool is_sleeping() const;
  // GET /memory.
  std::string memory_json() const;
};

[[noreturn]] void refuse_unknown_model(std::string_view name,
                                       const std::vector<std::string>& served_names);
// What a request that needs a language model is told.
[[noreturn]] void refuse_without_engine(std::string_view what);

}  // namespace plimsoll
