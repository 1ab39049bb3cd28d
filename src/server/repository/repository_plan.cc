#include "server/repository/repository_plan.h"

#include <algorithm>
#include <set>

#include "base/byte_size.h"
#include "base/json.h"
#include "engine/machine.h"
#include "server/repository/model_folders.h"
#include "server/repository/model_loading.h"

namespace plimsoll {
namespace {

std::set<std::string> names_to_plan(const ModelFolders& on_disk, const RepositoryOptions& options) {
  std::set<std::string> names(options.startup_models.begin(), options.startup_models.end());
  if (names.erase("*") > 0 || names.empty()) {
    for (const auto& [name, folders] : on_disk) names.insert(name);
  }
  return names;
}

void add_models(RepositoryPlan& plan, const RepositoryOptions& options) {
  const ModelFolders on_disk = find_models(options.folders);
  if (on_disk.empty()) plan.warnings.emplace_back("The model repository holds no model.");
  int64_t calls_bytes = PipelineService::floor_bytes({});
  for (const std::string& name : names_to_plan(on_disk, options)) {
    try {
      for (const VersionNeeds& needs : measure_model(options, folder_of(on_disk, name))) {
        plan.versions.push_back({name, needs.number,
                                 plan.program_bytes + needs.held_bytes + needs.floor_bytes,
                                 needs.can_use_gpu});
        plan.pipelines_bytes += needs.held_bytes;
        calls_bytes = std::max(calls_bytes, needs.floor_bytes);
      }
    } catch (const Error& error) {
      if (options.exits_on_error) fail(error.kind(), "failed to load '{}': {}", name, error.what());
      plan.warnings.push_back(fmt::format("'{}' would fail to load: {}", name, error.what()));
    }
  }
  plan.pipelines_bytes += calls_bytes;
}

}  // namespace

RepositoryPlan plan_repository(const RuntimeOptions& runtime, RepositoryOptions options,
                               const std::optional<std::string>& gpu_name) {
  const Machine machine = Machine::for_planning(runtime, gpu_name);
  const DeviceTraits& traits = machine.sizing->traits();
  RepositoryPlan plan{.limit_bytes = machine.host_limit.bytes,
                      .program_bytes = machine.program_bytes(),
                      .assumptions = machine.assumptions,
                      .warnings = machine.warnings};
  options.has_gpu = !traits.is_host;
  add_models(plan, options);
  if (options.has_gpu) {
    plan.gpu = {traits.name, machine.device_limit.bytes, traits.context_opening_bytes};
    if (!plan.gpu->can_open()) {
      plan.warnings.push_back(fmt::format(
          "The pipelines would run on the CPU: opening the GPU takes {} for a moment, and {}.",
          format_byte_size(traits.context_opening_bytes), machine.device_limit.origin));
    }
  }
  plan.fits = plan.floor_bytes() <= plan.limit_bytes;
  if (!plan.fits) {
    plan.refusal = fmt::format(
        "the repository needs {} of the host's memory, but {}\n  raise {}, or lower max_batch_size",
        format_byte_size(plan.floor_bytes()), machine.host_limit.origin,
        options.has_gpu ? "--host-memory-limit" : "--memory-limit");
  }
  return plan;
}

std::string plan_json(const RepositoryPlan& plan) {
  Json models = Json::array();
  for (const PlannedVersion& version : plan.versions) {
    models.push_back({{"name", version.name},
                      {"version", std::to_string(version.number)},
                      {"floor_bytes", version.floor_bytes},
                      {"can_use_gpu", version.can_use_gpu}});
  }
  Json gpu;
  if (plan.gpu) {
    gpu = {{"name", plan.gpu->name},
           {"limit_bytes", plan.gpu->limit_bytes},
           {"opening_bytes", plan.gpu->opening_bytes},
           {"can_open", plan.gpu->can_open()}};
  }
  return dump_json({{"fits", plan.fits},
                    {"refusal", plan.fits ? Json() : Json(plan.refusal)},
                    {"limit_bytes", plan.limit_bytes},
                    {"floor_bytes", plan.floor_bytes()},
                    {"program_bytes", plan.program_bytes},
                    {"pipelines_bytes", plan.pipelines_bytes},
                    {"models", models},
                    {"gpu", gpu},
                    {"assumptions", plan.assumptions},
                    {"warnings", plan.warnings}},
                   2);
}

}  // namespace plimsoll
