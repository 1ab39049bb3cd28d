#include "engine/planning.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "engine/engine.h"

namespace plimsoll {

Config config_for(const ModelSource& source, const EngineOptions& options) {
  const Config config = source.config();
  return options.images.wants_tower() ? config : config.with_flag(kTextOnlyFlag, true);
}

Fit fit_on(const Machine& machine, const Surroundings& around, const RankPlacement* ranks,
           std::shared_ptr<const Model> model, const EngineOptions& options) {
  PLIMSOLL_CHECK(ranks == nullptr);
  return fit_model({options.model, std::move(model), *machine.sizing, options.fit, around,
                    [&] { return machine.device_limit_note(); },
                    [&] { return machine.host_limit_note(); }});
}

Plan plan_model(const RuntimeOptions& runtime, const EngineOptions& options,
                const std::optional<std::string>& gpu_name) {
  const Machine machine = Machine::for_planning(runtime, gpu_name);
  const std::shared_ptr<const Model> model =
      make_model(config_for(*ModelSource::open(options.model, options.source), options));
  Plan plan =
      fit_on(machine, machine.surroundings(model->spec().vocabulary_size), nullptr, model, options)
          .plan;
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
