#include "server/tenants.h"

#include "base/json.h"
#include "engine/reports.h"

namespace plimsoll {

PipelineService* Tenants::pipelines() const {
  return repository != nullptr ? &repository->service() : nullptr;
}

Reservation Tenants::charge_request(int64_t bytes, std::string_view what) const {
  return engine != nullptr ? engine->charge_request(bytes, what)
                           : repository->service().charge_request(bytes, what);
}

std::optional<std::string> Tenants::health_problem() const {
  std::optional<std::string> problem;
  if (engine != nullptr) problem = engine->health_problem();
  if (!problem && repository != nullptr) problem = repository->service().health_problem();
  return problem;
}

bool Tenants::is_sleeping() const {
  if (engine != nullptr && engine->state() != EngineState::kAsleep) {
    return plimsoll::is_sleeping(*engine);
  }
  return repository == nullptr || repository->service().state() == EngineState::kAsleep;
}

std::string Tenants::memory_json() const {
  if (repository == nullptr) return dump_json(memory_report(runtime, engine));
  // First, so that the pools are no older than the state that is reported.
  const EngineState state = repository->service().state();
  const PipelineServiceStats stats = repository->service().stats();
  Json report = memory_report(runtime, engine);
  report["pipelines"] = {{"state", engine_state_name(state)},
                         {"running_calls", stats.running_calls},
                         {"waiting_calls", stats.waiting_calls},
                         {"gpu_samples", stats.gpu_samples},
                         {"cpu_samples", stats.cpu_samples},
                         {"pinned_bytes", stats.pinned_bytes},
                         {"pinned_used_bytes", stats.pinned_used_bytes}};
  return dump_json(report);
}

bool is_sleeping(const Engine& engine) {
  const EngineState state = engine.state();
  return state == EngineState::kAsleep || state == EngineState::kPaused;
}

void refuse_without_engine(std::string_view what) {
  fail(ErrorKind::kNotFound,
       "{:.100} needs a language model, and this server has only a model repository, under /v2; "
       "to serve both, run `plimsoll serve MODEL --model-repository DIR`",
       what);
}

}  // namespace plimsoll
