#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <memory>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "cli/loaded_repository.h"
#include "cli/ports.h"
#include "engine/roster.h"

namespace plimsoll {
namespace {

// Null if a request to stop made it fail. Loading runs the repository's own Python, which may never
// return, so such a request waits only a moment, and then closes the ports and ends the process.
std::unique_ptr<LoadedRepository> load_repository(Runtime& runtime, const ServeOptions& options,
                                                  std::unique_ptr<Ports>& ports,
                                                  Interrupts& interrupts) {
  using namespace std::chrono_literals;
  auto loading = std::async(std::launch::async, [&, url = ports->url()] {
    return std::make_unique<LoadedRepository>(runtime, options, url, interrupts);
  });
  while (loading.wait_for(10ms) == std::future_status::timeout) {
    if (!interrupts.pending() || loading.wait_for(1s) == std::future_status::ready) continue;
    log_info("Stopping");
    ports.reset();
    std::_Exit(0);
  }
  try {
    return loading.get();
  } catch (const Error&) {
    if (interrupts.pending()) return nullptr;
    throw;
  }
}

std::unique_ptr<Roster> load_roster(Runtime& runtime, const ServeOptions& options,
                                    const Interrupts& interrupts) {
  return unless_interrupted(options.model.engine, interrupts, [&](const EngineOptions& first) {
    std::vector<EngineOptions> models = {first};
    for (const std::string& model : options.further_models)
      models.emplace_back(first).model = model;
    return std::make_unique<Roster>(runtime, std::move(models));
  });
}

std::vector<NamedModel> named_models(const Roster& roster, std::span<const std::string> names) {
  std::vector<NamedModel> models;
  for (const Roster::Entry& entry : roster.entries()) {
    models.push_back(
        {{names[models.size()]}, entry.engine.get(), entry.failure ? entry.failure->what() : ""});
  }
  return models;
}

}  // namespace

int execute(ServeOptions options) {
  std::signal(SIGPIPE, SIG_IGN);  // a log reader that leaves must not take the server with it

  Interrupts interrupts;
  // The ports are taken first, and declared last, to close first.
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<LoadedRepository> loaded;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<Roster> roster;
  auto ports = std::make_unique<Ports>(options);
  options.model.engine.url = ports->url();
  options.model.engine.on_stop_request = [&interrupts] { interrupts.request_stop(); };
  runtime = std::make_unique<Runtime>(options.model.runtime);
  // Before the engine, which plans with what is left.
  if (options.has_repository()) loaded = load_repository(*runtime, options, ports, interrupts);
  if (options.has_model() && !interrupts.pending()) {
    if (options.further_models.empty()) {
      engine = load_unless_interrupted(*runtime, options.model.engine, interrupts);
    } else {
      roster = load_roster(*runtime, options, interrupts);
    }
  }

  if (!interrupts.pending()) {
    std::vector<NamedModel> models;
    if (engine) models = {{options.served_names, engine.get()}};
    if (roster) models = named_models(*roster, options.served_names);
    ports->start({*runtime, std::move(models), loaded ? &loaded->repository() : nullptr});
    ports->announce();
    interrupts.wait();
    if (!interrupts.is_ctrl_c()) ports->drain();
  }
  log_info("Stopping");
  return 0;
}

}  // namespace plimsoll
