#include "server/health_log.h"

#include "base/log.h"
#include "base/refusals.h"

namespace plimsoll {

HealthLog::HealthLog(const Tenants& tenants)
    : tenants_(tenants), ticker_(std::chrono::seconds(1), [this] { log_change(); }) {}

void HealthLog::log_change() {
  try {
    const std::optional<std::string> problem = tenants_.health_problem();
    if (problem && was_healthy_) log_warning("/health fails: {}", *problem);
    if (!problem && !was_healthy_) log_info("/health passes again.");
    was_healthy_ = !problem;
  } catch (const std::exception& error) {
    log_debug("a look at the server's health is left out: {}", cause_of(error));
  }
}

}  // namespace plimsoll
