#include "server/status_monitor.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <mutex>
#include <random>

#include "base/json.h"
#include "base/log.h"
#include "base/ticker.h"
#include "engine/machine.h"
#include "memory/host_memory.h"
#include "server/common/api_error.h"
#include "server/local_caller.h"
#include "server/status/history.h"
#include "server/status/holders.h"
#include "server/tenants.h"

namespace plimsoll::status {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSamplePeriod = 1s;
// Finding holders and a repository's models reads many files, so it is done only for an open page.
constexpr auto kSurveyPeriod = 3s;
constexpr auto kWatchedTime = 5s;

std::string name_of(int account) {
  return std::string(account_name(static_cast<Account>(account)));
}

Activity activity_of(const Json& memory, int64_t milliseconds) {
  Activity activity{milliseconds};
  const auto figure = [](const Json& object, const char* key) {
    return object.value<int64_t>(key, 0);
  };
  for (const Json& model : memory.at("models")) {
    activity.generated_tokens += figure(model, "generated_tokens");
    activity.running += figure(model, "running_sequences");
    activity.waiting += figure(model, "waiting_sequences");
  }
  const Json pipelines = memory.value("pipelines", Json::object());
  activity.pipeline_samples = figure(pipelines, "gpu_samples") + figure(pipelines, "cpu_samples");
  activity.running += figure(pipelines, "running_calls");
  activity.waiting += figure(pipelines, "waiting_calls");
  return activity;
}

PoolFigures figures_of(const PoolReport& pool) {
  PoolFigures figures{pool.ledger.limit_bytes, pool.measured_bytes};
  std::ranges::copy(pool.ledger.account_bytes, figures.end() - kAccountCount);
  return figures;
}

Json device_json(const SharedDevice& device, bool shows_commands) {
  Json holders = Json::array();
  for (const auto& [pid, bytes, command] : device.holders) {
    holders.push_back(
        {{"pid", pid}, {"bytes", bytes}, {"command", shows_commands ? Json(command) : Json()}});
  }
  return {{"name", device.name},
          {"free_bytes", device.free_bytes},
          {"total_bytes", device.total_bytes ? Json(*device.total_bytes) : Json()},
          {"holders", holders},
          {"smaller_count", device.smaller_count},
          {"smaller_bytes", device.smaller_bytes}};
}

int64_t read_after(std::string_view query) {
  constexpr std::string_view kName = "after=";
  int64_t milliseconds = -1;
  if (query.empty()) return milliseconds;
  if (query.starts_with(kName)) {
    const char* const end = query.data() + query.size();
    const auto [rest, status] = std::from_chars(query.data() + kName.size(), end, milliseconds);
    if (status == std::errc() && rest == end) return milliseconds;
  }
  fail_input("/status takes only ?after=MILLISECONDS, not '{:.40}'", query);
}

class StatusReply final : public http::Reply {
 public:
  explicit StatusReply(ChargedText body) : body_(std::move(body)) {}

  std::optional<http::ReplyHead> head() override {
    return http::ReplyHead{.content_type = kJsonContentType,
                           .headers = {{"Cache-Control", "no-store"}}};
  }
  http::Piece pull() override { return {body_.text, http::Flow::kEnd}; }

 private:
  ChargedText body_;
};

// Shared with the repository's thread, which may answer after the Monitor has gone.
struct Survey {
  std::mutex mutex;
  std::optional<std::vector<SharedDevice>> devices;
  std::string devices_problem;
  Json repository;
  bool awaits_repository = false;
};

void survey_repository(Repository& repository, const std::shared_ptr<Survey>& survey) {
  {
    const std::lock_guard lock(survey->mutex);
    if (std::exchange(survey->awaits_repository, true)) return;
  }
  const auto note = [survey](std::optional<Error> error, std::vector<IndexEntry> entries) {
    constexpr size_t kMostListed = 64;
    Json found = {{"error", error ? Json(error->what()) : Json()},
                  {"model_count", entries.size()},
                  {"models", Json::array()}};
    entries.resize(std::min(entries.size(), kMostListed));
    for (const auto& [name, version, state, reason] : entries) {
      found["models"].push_back({{"name", name},
                                 {"version", version},
                                 {"state", state},
                                 {"reason", reason.substr(0, kMaxErrorMessageBytes)}});
    }
    const std::lock_guard lock(survey->mutex);
    survey->repository = std::move(found);
    survey->awaits_repository = false;
  };
  try {
    repository.index(false, note);
  } catch (const Error& error) {
    note(error, {});
  }
}

}  // namespace

struct Monitor::Parts {
  Parts(const Tenants& served, const ServerOptions& options)
      : tenants(served),
        own_host(options.host),
        has_keys(!options.api_keys.empty()),
        history([&served](int64_t bytes, std::string_view what) {
          return served.charge_request(bytes, what);
        }) {
    sample();  // so that the history is charged before any request can fill the memory
    ticker.emplace(kSamplePeriod, [this] { tick(); });
  }

  int64_t milliseconds() const { return (Clock::now() - start) / 1ms; }

  void tick() {
    try {
      sample();
      refresh_survey();
    } catch (const std::exception& error) {
      log_debug("the status page lacks a sample: {}", error.what());
    }
  }

  void sample() {
    const Activity activity = activity_of(Json::parse(tenants.memory_json()), milliseconds());
    std::map<std::string, PoolFigures> pools;
    for (const PoolReport& pool : tenants.runtime.pools()) pools[pool.id] = figures_of(pool);
    history.record(activity, pools);
  }

  void refresh_survey() {
    const Clock::time_point now = Clock::now();
    if (now >= watched_until.load()) {
      const std::lock_guard lock(survey->mutex);
      survey->devices.reset();
      survey->repository = Json();
    } else if (now >= next_survey) {
      next_survey = now + kSurveyPeriod;
      survey_devices();
      if (tenants.repository != nullptr) survey_repository(*tenants.repository, survey);
    }
  }

  void survey_devices() {
    std::set<int> own_pids;
    for (const PoolReport& pool : tenants.runtime.pools()) own_pids.insert(pool.pid);
    const Gpu* const gpu = tenants.runtime.machine().gpu.get();
    const GpuSurvey found = gpu != nullptr ? survey_gpus() : GpuSurvey();
    std::vector<SharedDevice> devices = gpu != nullptr
                                            ? shared_gpus(found.gpus, gpu->card().bus_id, own_pids)
                                            : std::vector{shared_host(HostProbe(), own_pids)};
    const std::lock_guard lock(survey->mutex);
    survey->devices = std::move(devices);
    survey->devices_problem = found.problem;
  }

  // By default any web page may read this server's replies, but commands are none of its business.
  bool may_see_commands(const http::Request& request) const {
    if (has_keys) return true;  // the Gateway has seen one
    try {
      require_local_caller(request, own_host);
      return true;
    } catch (const ApiError&) {
      return false;
    }
  }

  const Tenants& tenants;
  const std::string own_host;
  const bool has_keys;
  const Clock::time_point start = Clock::now();
  const uint32_t run = std::random_device()();  // tells a page that the server was restarted
  History history;
  const std::shared_ptr<Survey> survey = std::make_shared<Survey>();
  std::atomic<Clock::time_point> watched_until = start;
  Clock::time_point next_survey = start;
  std::optional<Ticker> ticker;
};

Monitor::Monitor(const Tenants& tenants, const ServerOptions& options)
    : parts_(std::make_unique<Parts>(tenants, options)) {}

Monitor::~Monitor() = default;

std::unique_ptr<http::Reply> Monitor::answer(const http::Request& request) {
  const int64_t after_milliseconds = read_after(request.query);
  parts_->watched_until = Clock::now() + kWatchedTime;
  Json report = {{"version", PLIMSOLL_VERSION},
                 {"run", parts_->run},
                 {"milliseconds", parts_->milliseconds()},
                 {"memory", Json::parse(parts_->tenants.memory_json())}};
  for (int account = 0; account < kAccountCount; ++account) {
    report["accounts"].push_back(name_of(account));
  }
  const bool shows_commands = parts_->may_see_commands(request);
  {
    Survey& survey = *parts_->survey;
    const std::lock_guard lock(survey.mutex);
    Json& devices = report["devices"];
    if (survey.devices) {
      devices = Json::array();
      for (const SharedDevice& device : *survey.devices) {
        devices.push_back(device_json(device, shows_commands));
      }
    }
    report["devices_problem"] =
        survey.devices_problem.empty() ? Json() : Json(survey.devices_problem);
    report["repository"] = survey.repository;
  }
  return std::make_unique<StatusReply>(
      parts_->history.add_samples(dump_json(report), after_milliseconds));
}

}  // namespace plimsoll::status
