#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/process.h"
#include "base/seconds.h"
#include "cli/commands.h"
#include "cli/listing.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;
using Engines = std::vector<Neighbour>;

std::string name_of(const Neighbour& engine) {
  const EngineListing& listing = engine.listing;
  if (const std::optional<std::string> address = address_of(listing)) {
    return fmt::format("{} on {}{} (pid {})", listing.model, port_of(listing) ? "port " : "",
                       *address, listing.pid);
  }
  const std::string process =
      fmt::format("pid {} ({})", listing.pid, describe_command(listing.pid));
  return is_answering(engine) ? fmt::format("{} in {}", listing.model, process) : process;
}

std::string why_not_stopped(const Neighbour& engine) {
  const int pid = engine.listing.pid;
  if (!is_answering(engine)) {
    return fmt::format(
        "{0} is not answering: resume it with `kill -CONT {1}`, or end it with "
        "`kill -9 {1}`",
        name_of(engine), pid);
  }
  const bool is_command = try_read_file(fmt::format("/proc/{}/comm", pid)) == "plimsoll\n";
  return fmt::format("{} is not a server: {}{}", name_of(engine),
                     is_command ? "end it in its terminal"
                                : "call the engine's close() or sleep() in that program",
                     pid > 0 ? fmt::format(", or run `kill {}`", pid) : "");
}

std::string choices(const Engines& engines) {
  std::string text;
  for (const Neighbour& engine : engines) {
    const std::optional<std::string> address = address_of(engine.listing);
    text += "\n  ";
    text += engine.can_be_stopped && address
                ? fmt::format("`plimsoll stop {}` ends {}", *address, name_of(engine))
                : why_not_stopped(engine);
  }
  return text;
}

bool is_named(const EngineListing& listing, const std::string& target) {
  if (address_of(listing) == target) return true;
  std::error_code no_such_file;
  if (listing.url.starts_with(kUnixScheme) &&
      listing.url.substr(kUnixScheme.size()) ==
          std::filesystem::absolute(target, no_such_file).lexically_normal()) {
    return true;
  }
  if (listing.model.empty()) return false;
  // A folder may be spelled in another way; a relative one depends on where its server started.
  return listing.model == target ||
         (listing.model.starts_with('/') &&
          std::filesystem::equivalent(listing.model, target, no_such_file));
}

// Those that are servers, or that may be for all that one can tell.
Engines choose(const Engines& engines, const StopOptions& options) {
  Engines chosen;
  Engines others;
  for (const Neighbour& engine : engines) {
    if (options.target && !is_named(engine.listing, *options.target)) continue;
    if (!chosen.empty() && is_one_server(chosen.back(), engine)) continue;
    (engine.can_be_stopped || !is_answering(engine) ? chosen : others).push_back(engine);
  }
  if (options.all && (!options.target || !chosen.empty())) {
    for (const Neighbour& engine : others) log_warning("{}", why_not_stopped(engine));
    return chosen;
  }
  if (chosen.size() == 1) return chosen;
  if (chosen.size() > 1) fail_input("name one of these, or add --all:{}", choices(chosen));
  if (others.size() == 1) fail_input("{}", why_not_stopped(others.front()));
  if (engines.empty() || !options.target) {
    fail(ErrorKind::kNotFound, "no server of yours is running{}", choices(engines));
  }
  fail(ErrorKind::kNotFound, "no server of yours has the model or port '{}'{}", *options.target,
       choices(engines));
}

bool start_stopping(const Neighbour& server) {
  if (!is_answering(server)) {
    log_error("{}", why_not_stopped(server));
    return false;
  }
  if (ask_to_stop(server)) return true;
  // One that was ending already no longer listens.
  const Engines engines = list_neighbours();
  if (std::ranges::count(engines, server.address, &Neighbour::address) == 0) return true;
  log_error("{} did not take the request to stop: try again", name_of(server));
  return false;
}

bool wait_for_end(const Neighbour& server, Clock::time_point start, double timeout_seconds) {
  bool has_explained = false;
  while (!has_gone(server)) {
    const double waited_seconds = seconds_since(start);
    if (waited_seconds >= timeout_seconds) {
      log_error("{} has not ended within --timeout {}, but goes on stopping{}", name_of(server),
                timeout_seconds,
                server.listing.pid > 0
                    ? fmt::format("\n  wait, or end it now with `kill -9 {}`", server.listing.pid)
                    : "");
      return false;
    }
    if (waited_seconds > 2 && !std::exchange(has_explained, true)) {
      log_info("Waiting for {} to finish its open requests", name_of(server));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  fmt::print("Stopped {}\n", name_of(server));
  return true;
}

}  // namespace

int execute(const StopOptions& options) {
  const Engines servers = choose(list_neighbours(), options);
  if (servers.empty()) fmt::print("No server of yours is running.\n");
  // All are asked first, so that they drain side by side.
  Engines stopping;
  for (const Neighbour& server : servers) {
    if (start_stopping(server)) stopping.push_back(server);
  }
  const Clock::time_point start = Clock::now();
  size_t ended_count = 0;
  for (const Neighbour& server : stopping) {
    if (wait_for_end(server, start, options.timeout_seconds)) ++ended_count;
  }
  return ended_count == servers.size() ? 0 : 1;
}

}  // namespace plimsoll
