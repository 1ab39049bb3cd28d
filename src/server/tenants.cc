#include "server/tenants.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "engine/reports.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

Json to_json(const NamedModel& model) {
  const std::string& name = model.names.front();
  if (model.engine == nullptr)
    return {{"name", name}, {"state", "failed"}, {"error", model.failure}};
  const Engine& engine = *model.engine;
  const EngineState state = engine.state();
  const EngineStats stats = engine.stats();
  const EngineStanding standing = engine.standing();
  const Plan& plan = engine.plan();
  std::optional<std::string> problem = engine.health_problem();
  if (!problem) problem = standing.waking_problem;
  return {{"name", name},
          {"state", engine_state_name(state)},
          {"running_sequences", stats.running_sequences},
          {"waiting_sequences", stats.waiting_sequences},
          {"prompt_tokens", stats.prompt_tokens},
          {"generated_tokens", stats.generated_tokens},
          {"device_bytes", standing.device_bytes},
          {"awake_bytes", standing.awake_bytes},
          {"max_model_len", plan.max_model_len},
          {"quantization", plan.quantization ? Json(*plan.quantization) : Json()},
          {"decisions", plan.decisions},
          {"compromises", plan.compromises},
          {"error", problem ? Json(*problem) : Json()}};
}

}  // namespace

PipelineService* Tenants::pipelines() const {
  return repository != nullptr ? &repository->service() : nullptr;
}

std::vector<Engine*> Tenants::engines() const {
  std::vector<Engine*> engines;
  for (const NamedModel& model : models) {
    if (model.engine != nullptr) engines.push_back(model.engine);
  }
  return engines;
}

size_t Tenants::find_model(const std::optional<std::string>& name) const {
  const bool is_named = name && !name->empty();
  if (!is_named && models.size() == 1) return 0;
  for (size_t index = 0; is_named && index < models.size(); ++index) {
    const NamedModel& model = models[index];
    if (std::ranges::count(model.names, *name) == 0) continue;
    if (model.engine != nullptr) return index;
    throw ApiError(503, fmt::format("The model `{}` could not be loaded: {}", *name, model.failure),
                   "model");
  }
  std::vector<std::string> names;
  for (const NamedModel& model : models) {
    names.insert(names.end(), model.names.begin(), model.names.end());
  }
  if (!is_named) {
    throw ApiError(400,
                   fmt::format("`model` is required, since this server has several: {}",
                               fmt::join(names, ", ")),
                   "model");
  }
  refuse_unknown_model(*name, names);
}

// With several models, whichever has room pays.
Reservation Tenants::charge_request(int64_t bytes, std::string_view what) const {
  std::optional<Error> refusal;
  for (const NamedModel& model : models) {
    try {
      if (model.engine != nullptr) return model.engine->charge_request(bytes, what);
    } catch (const Error& error) {
      if (!refusal || error.kind() == ErrorKind::kOverloaded) refusal = error;
    }
  }
  if (refusal) throw Error(*refusal);
  return repository->service().charge_request(bytes, what);
}

std::optional<std::string> Tenants::health_problem() const {
  for (const NamedModel& model : models) {
    const std::optional<std::string> problem =
        model.engine != nullptr ? model.engine->health_problem() : std::nullopt;
    if (problem) return models.size() == 1 ? *problem : model.names.front() + ": " + *problem;
  }
  return repository != nullptr ? repository->service().health_problem() : std::nullopt;
}

bool Tenants::is_sleeping() const {
  bool is_paused = false;
  for (const Engine* const engine : engines()) {
    if (!engine->is_halted()) return false;
    is_paused |= engine->state() == EngineState::kPaused;
  }
  return is_paused || repository == nullptr ||
         repository->service().state() == EngineState::kAsleep;
}

std::string Tenants::memory_json() const {
  const auto with_models = [&] {
    Json listed = Json::array();
    for (const NamedModel& model : models) listed.push_back(to_json(model));
    Json report = memory_report(runtime, models.size() == 1 ? models.front().engine : nullptr);
    report["models"] = std::move(listed);
    return report;
  };
  if (repository == nullptr) return dump_json(with_models());
  // First, so that the pools are no older than the state that is reported.
  const EngineState state = repository->service().state();
  const PipelineServiceStats stats = repository->service().stats();
  Json report = with_models();
  report["pipelines"] = {{"state", engine_state_name(state)},
                         {"running_calls", stats.running_calls},
                         {"waiting_calls", stats.waiting_calls},
                         {"gpu_samples", stats.gpu_samples},
                         {"cpu_samples", stats.cpu_samples},
                         {"pinned_bytes", stats.pinned_bytes},
                         {"pinned_used_bytes", stats.pinned_used_bytes}};
  return dump_json(report);
}

void refuse_unknown_model(std::string_view name, const std::vector<std::string>& served_names) {
  throw ApiError(404,
                 fmt::format("The model `{:.200}` does not exist; this server has: {}", name,
                             fmt::join(served_names, ", ")),
                 "model");
}

void refuse_without_engine(std::string_view what) {
  fail(ErrorKind::kNotFound,
       "{:.100} needs a language model, and this server has only a model repository, under /v2; "
       "to serve both, run `plimsoll serve MODEL --model-repository DIR`",
       what);
}

}  // namespace plimsoll
