#include "engine/roster.h"

#include <algorithm>

#include "base/log.h"
#include "engine/machine.h"
#include "engine/planning.h"

namespace plimsoll {
namespace {

void check_can_take_turns(const EngineOptions& options) {
  if (options.reserve) {
    fail_input("--reserve keeps the whole limit for one model, so it cannot be used with several");
  }
  if (options.fit.split.all_ranks() > 1) {
    fail_input(
        "several models share one device, so they cannot be split among ranks\n"
        "  start a server for each, or leave out the parallel sizes");
  }
}

// One context length is given for all, so it can only be a ceiling.
void keep_to_positions(EngineOptions& options, const ModelSpec& spec) {
  if (options.fit.max_model_len <= spec.max_positions) return;
  log_warning("{} has only {} positions, so that is its context instead of --max-model-len {}",
              options.model, spec.max_positions, options.fit.max_model_len.value_or(0));
  options.fit.max_model_len = spec.max_positions;
}

}  // namespace

Roster::Roster(Runtime& runtime, std::vector<EngineOptions> models) : entries_(models.size()) {
  std::ranges::for_each(models, check_can_take_turns);
  const auto attempt = [&](size_t index, const auto& work) {
    try {
      if (!entries_[index].failure) work();
    } catch (const Error& error) {
      const auto& is_cancelled = models[index].source.is_cancelled;
      if (is_cancelled && is_cancelled()) throw;
      log_error("{} cannot be served: {}", models[index].model, error.what());
      entries_[index].failure = error;
    }
  };

  // Each plans without what the later ones will hold even while they sleep.
  std::vector<std::optional<Claim>> places(models.size());
  for (size_t index = 0; index < models.size(); ++index) {
    attempt(index, [&] {
      EngineOptions& options = models[index];
      const std::unique_ptr<Model> model =
          make_model(config_for(*ModelSource::open(options.model, options.source), options));
      keep_to_positions(options, model->spec());
      const int64_t bytes = asleep_bytes_bound(model->spec(), options.fit) +
                            runtime.surroundings(model->spec().vocabulary_size).tokenizer_bytes;
      if (!places[index].emplace(runtime.host_ledger().open_claim()).try_set_floor(bytes)) {
        fail(ErrorKind::kDoesNotFit,
             "even asleep it takes {} of the host's memory, which the other models have not left\n"
             "  raise the limit, or serve fewer",
             format_byte_size(bytes));
      }
    });
  }

  const bool is_on_cpu = runtime.machine().sizing->traits().is_host;
  turns_.spare_share = is_on_cpu ? 0 : 1.0 / static_cast<double>(models.size());
  const std::shared_ptr<Device> device = runtime.share_device();  // so that it is measured once
  for (size_t index = 0; index < models.size(); ++index) {
    places[index].reset();
    attempt(index, [&] {
      entries_[index].engine = std::make_unique<Engine>(runtime, models[index], &turns_);
    });
  }
  if (std::ranges::all_of(entries_, [](const Entry& entry) { return !entry.engine; })) {
    fail_input("none of the {} models can be served", models.size());
  }

  const Surroundings around = runtime.surroundings(0);
  const int64_t host_bytes = around.host_limit_bytes - around.program_bytes;
  const PoolPair room =
      is_on_cpu ? PoolPair{host_bytes}
                : PoolPair{around.device_limit_bytes - around.context_bytes, host_bytes};
  log_info("Models that together need at most {} are awake at once; the others take turns.",
           format_byte_size(room.device_bytes));
  const std::lock_guard lock(turns_.mutex);
  turns_.order.set_room(room);
}

}  // namespace plimsoll
