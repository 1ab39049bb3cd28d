#include "engine/planning.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "engine/engine.h"
#include "models/shard.h"
#include "plan/splits.h"

namespace plimsoll {
namespace {

PlanRequest request_for(const Machine& machine, const Surroundings& around,
                        const RankPlacement* ranks, std::shared_ptr<const Model> model,
                        const EngineOptions& options) {
  if (ranks == nullptr) {
    return {options.model,
            std::move(model),
            *machine.sizing,
            options.fit,
            around,
            [&] { return machine.device_limit_note(); },
            [&] { return machine.host_limit_note(); }};
  }
  Surroundings leader = around;
  leader.host_limit_bytes = std::min(around.host_limit_bytes, ranks->leader_host_limit_bytes);
  return {options.model,
          std::move(model),
          *ranks->sizing,
          options.fit,
          ranks->around,
          ranks->device_limit_note,
          ranks->host_limit_note,
          leader,
          ranks->leader_limit_note,
          ranks->devices};
}

void put_first(const std::vector<std::string>& sentences, std::vector<std::string>& into) {
  into.insert(into.begin(), sentences.begin(), sentences.end());
}

// A model and a machine, for plans that start nothing.
class Survey {
 public:
  Survey(const RuntimeOptions& runtime, const EngineOptions& options,
         const std::optional<std::string>& gpu_name)
      : runtime_(runtime),
        machine_(Machine::for_planning(runtime, gpu_name)),
        model_(make_model(config_for(*ModelSource::open(options.model, options.source), options))),
        around_(machine_.surroundings(model_->spec().vocabulary_size)) {}

  const ModelSpec& model() const { return model_->spec(); }

  Plan plan(const EngineOptions& options) const {
    const std::unique_ptr<RankPlacement> ranks = place(options.fit.split);
    Plan plan = fit_on(machine_, around_, ranks.get(), model_, options).plan;
    put_first(machine_.assumptions, plan.assumptions);
    put_first(machine_.warnings, plan.warnings);
    if (!plan.host) return plan;
    plan.assumptions.push_back(
        fmt::format("The driver's context is taken to be {}; starting the engine measures it.",
                    format_byte_size(machine_.sizing->traits().context_bytes)));
    if (ranks && ranks->around.collectives_bytes > 0) {
      plan.assumptions.push_back(fmt::format(
          "NCCL is taken to need {} on each rank's GPU; starting the engine measures it.",
          format_byte_size(ranks->around.collectives_bytes)));
    }
    return plan;
  }

  SplitSummary summarise(EngineOptions options, const Split& split) const {
    if (std::optional<std::string> misfit = find_misfit(model(), split))
      return {{}, split, std::move(*misfit)};
    options.fit.split = split;
    return {summarise_fit(request_for(machine_, around_, place(split).get(), model_, options)),
            split};
  }

 private:
  // Null for one process.
  std::unique_ptr<RankPlacement> place(const Split& split) const {
    if (split.all_ranks() == 1) return nullptr;
    return std::make_unique<RankPlacement>(place_ranks(machine_, runtime_, split));
  }

  const RuntimeOptions runtime_;
  const Machine machine_;
  const std::shared_ptr<const Model> model_;
  const Surroundings around_;
};

// A size of 1 counts as not given.
bool agrees(const Split& split, const Split& given, const ModelSpec& model) {
  const auto keeps = [&](int Split::* size) {
    return given.*size == 1 || given.*size == split.*size;
  };
  return keeps(&Split::tensor_ranks) && keeps(&Split::stages) && keeps(&Split::replicas) &&
         (split.spreads_experts || !given.spreads_experts || !model.routing ||
          split.tensor_ranks == 1);
}

}  // namespace

Config config_for(const ModelSource& source, const EngineOptions& options) {
  const Config& config = source.config();
  return options.images.wants_tower() ? config : config.with_flag(kTextOnlyFlag, true);
}

Fit fit_on(const Machine& machine, const Surroundings& around, const RankPlacement* ranks,
           std::shared_ptr<const Model> model, const EngineOptions& options) {
  Fit fit = fit_model(request_for(machine, around, ranks, std::move(model), options));
  if (ranks != nullptr) {
    put_first(ranks->assumptions, fit.plan.assumptions);
    put_first(ranks->warnings, fit.plan.warnings);
  } else if (machine.card && machine.named_gpus > 1) {
    fit.plan.warnings.push_back(
        fmt::format("--device-ids names {0} GPUs, but only the first is used. `plimsoll plan "
                    "--gpus {0}` gives the flags that use them all.",
                    machine.named_gpus));
  }
  return fit;
}

Plan plan_model(const RuntimeOptions& runtime, const EngineOptions& options,
                const std::optional<std::string>& gpu_name) {
  return Survey(runtime, options, gpu_name).plan(options);
}

Plan plan_best_split(const RuntimeOptions& runtime, EngineOptions options,
                     const std::optional<std::string>& gpu_name, int gpus) {
  const Split given = options.fit.split;
  const Survey survey(runtime, options, gpu_name);
  std::vector<SplitSummary> splits;
  for (const Split& split : splits_of(survey.model(), gpus))
    splits.push_back(survey.summarise(options, split));
  std::ranges::stable_sort(splits, is_better);

  const auto best = std::ranges::find_if(splits, [&](const SplitSummary& summary) {
    return agrees(summary.split, given, survey.model());
  });
  if (best == splits.end()) {
    fail_input("--gpus is {}, but {} takes {}\n  leave out the one or the other", gpus,
               split_flags(given), given.all_ranks());
  }
  options.fit.split = best->split;
  options.fit.split.spreads_experts |= given.spreads_experts;
  Plan plan = survey.plan(options);
  plan.split = best->split;
  plan.splits = std::move(splits);
  return plan;
}

}  // namespace plimsoll
