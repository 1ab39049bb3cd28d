#include "server/repository/repository.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "base/log.h"
#include "base/refusals.h"
#include "memory/host_memory.h"
#include "server/repository/model_table.h"

namespace plimsoll {
namespace {

constexpr size_t kMostWaitingTasks = 256;

// Runs `work`, and returns what it throws.
std::optional<Error> error_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return as_error(error);
  }
}

}  // namespace

class Repository::Parts {
 public:
  Parts(PipelineService& pipelines, RepositoryOptions settings)
      : service(pipelines), options(std::move(settings)) {
    load_at_start();
    thread_ = std::thread([this] { work(); });
  }

  ~Parts() {
    stop_.request_stop();
    thread_.join();
    for (const auto& version : table.every_version()) version->close(stop_.get_token());
  }

  void post(std::function<void()> work, Done done) {
    const std::lock_guard lock(mutex_);
    if (tasks_.size() == kMostWaitingTasks) {
      fail(ErrorKind::kOverloaded, "{} calls to the repository are waiting; try again shortly",
           tasks_.size());
    }
    tasks_.push_back({std::move(work), std::move(done)});
    task_came_.notify_one();
  }

  void require_explicit_control() const {
    if (options.control == ModelControl::kExplicit) return;
    fail(ErrorKind::kUnavailable,
         "explicit model load / unload is not allowed; start the server with "
         "--model-control-mode=explicit");
  }

  // The versions that are served stay until the new ones are ready, and stay if those fail.
  void load(const ModelFolders& on_disk, const std::string& name,
            const std::optional<std::string>& config_json) {
    const auto found = on_disk.find(name);
    if (found == on_disk.end()) {
      fail(ErrorKind::kNotFound, "failed to load '{:.100}': the repository has no such model",
           name);
    }
    const std::vector<std::filesystem::path>& folders = found->second;
    const uint64_t fingerprint = fingerprint_of(folders);
    const Attempt before = std::exchange(attempts_[name], {fingerprint});
    if (!config_json && before.serves_its_files && before.fingerprint == fingerprint) {
      attempts_[name] = before;
      return;
    }
    ModelVersions versions;
    const std::optional<Error> error = error_of([&] {
      versions =
          load_model(service, options, folder_of(on_disk, name), config_json, stop_.get_token());
    });
    if (error) {
      table.note_failure(name, error->what());
      fail(error->kind() == ErrorKind::kNotFound ? ErrorKind::kInvalidInput : error->kind(),
           "failed to load '{}': {}", name, error->what());
    }
    attempts_[name].serves_its_files = !config_json;
    std::vector<int64_t> numbers;
    for (const auto& version : versions) numbers.push_back(version->number());
    ModelVersions replaced = table.replace(name, std::move(versions));
    log_info("model '{}': version {} loaded", name, fmt::join(numbers, " and "));
    retire(std::move(replaced));
  }

  void unload(const std::string& name) {
    attempts_.erase(name);
    ModelVersions replaced = table.replace(name, {});
    if (replaced.empty()) return;
    retire(std::move(replaced));
    log_info("model '{}': unloaded", name);
  }

  PipelineService& service;
  const RepositoryOptions options;
  ModelTable table;
  std::atomic<bool> is_draining = false;

 private:
  struct Task {
    std::function<void()> work;
    Done done;
  };

  // The last time that a model was to be loaded.
  struct Attempt {
    uint64_t fingerprint = 0;
    bool serves_its_files = false;
  };

  void retire(ModelVersions versions) {
    for (const auto& version : versions) version->close(stop_.get_token());
    versions.clear();
    trim_heap();
  }

  void load_at_start() {
    const ModelFolders on_disk = find_models(options.folders);
    std::vector<std::string> names = options.startup_models;
    if (options.control != ModelControl::kExplicit || std::ranges::count(names, "*") > 0) {
      names.clear();
      for (const auto& [name, folders] : on_disk) names.push_back(name);
    }
    if (on_disk.empty()) log_warning("the model repository holds no model");
    for (const std::string& name : names) {
      const std::optional<Error> error = error_of([&] { load(on_disk, name, std::nullopt); });
      if (error && options.exits_on_error) throw Error(*error);
      if (error) log_error("{}", error->what());
    }
  }

  // A model that failed is tried again only once its files change, or if memory was in the way.
  void poll() {
    const ModelFolders on_disk = find_models(options.folders);
    for (const std::string& name : table.names()) {
      if (on_disk.contains(name)) continue;
      unload(name);
      table.forget(name);
    }
    for (const auto& model : on_disk) {
      if (stop_.stop_requested()) return;
      const auto attempt = attempts_.find(model.first);
      if (attempt != attempts_.end() &&
          attempt->second.fingerprint == fingerprint_of(model.second)) {
        continue;
      }
      const auto error = error_of([&] { load(on_disk, model.first, std::nullopt); });
      if (!error) continue;
      log_error("{}", error->what());
      if (error->kind() == ErrorKind::kOverloaded) attempts_.erase(model.first);
    }
  }

  void work() {
    using Clock = std::chrono::steady_clock;
    const bool polls = options.control == ModelControl::kPoll;
    const auto period = std::chrono::duration_cast<Clock::duration>(
        std::chrono::duration<double>(std::clamp(polls ? options.poll_seconds : 1e6, 0.01, 1e6)));
    Clock::time_point next_poll = Clock::now() + period;
    std::unique_lock lock(mutex_);
    while (!stop_.stop_requested() || !tasks_.empty()) {
      if (task_came_.wait_until(lock, stop_.get_token(), next_poll,
                                [this] { return !tasks_.empty(); })) {
        Task task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        run(std::move(task));
      } else {
        lock.unlock();
      }
      if (Clock::now() >= next_poll) {
        if (const auto error = polls ? error_of([this] { poll(); }) : std::nullopt) {
          log_error("{}; the models stay as they are", error->what());
        }
        next_poll = Clock::now() + period;
      }
      lock.lock();
    }
  }

  void run(Task task) const {
    task.done(stop_.stop_requested() ? Error(ErrorKind::kUnavailable, "the server is shutting down")
                                     : error_of(task.work));
  }

  std::map<std::string, Attempt> attempts_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable_any task_came_;
  std::deque<Task> tasks_;
  std::thread thread_;
};

Repository::Repository(PipelineService& service, RepositoryOptions options)
    : parts_(std::make_unique<Parts>(service, std::move(options))) {}

Repository::~Repository() = default;

PipelineService& Repository::service() const {
  return parts_->service;
}

bool Repository::is_live() const {
  return !parts_->service.health_problem();
}

bool Repository::is_ready() const {
  return !parts_->is_draining && is_live() &&
         !(parts_->options.has_strict_readiness && parts_->table.has_failed_model());
}

bool Repository::is_ready(const ModelId& model) const {
  return !parts_->is_draining && parts_->table.is_serving(model);
}

const std::vector<std::string>& Repository::extensions() {
  static const std::vector<std::string> names{"binary_tensor_data", "model_configuration",
                                              "model_repository", "schedule_policy", "statistics"};
  return names;
}

ModelMetadata Repository::metadata(const ModelId& model) const {
  const ModelVersions versions = parts_->table.find_all(model);
  const Signature& signature = versions.back()->settings().signature;
  ModelMetadata metadata{.name = model.name, .platform = "dali"};
  for (const auto& version : versions)
    metadata.versions.push_back(std::to_string(version->number()));
  for (const Port& port : signature.inputs) {
    metadata.inputs.push_back({port.name, port.type, signature.full_dims(port)});
  }
  for (const Port& port : signature.outputs) {
    metadata.outputs.push_back({port.name, port.type, signature.full_dims(port)});
  }
  return metadata;
}

std::shared_ptr<const inference::ModelConfig> Repository::config(const ModelId& model) const {
  return parts_->table.find(model)->settings().config;
}

std::vector<ModelStatistics> Repository::statistics(const ModelId& model) const {
  const ModelTable& table = parts_->table;
  std::vector<ModelStatistics> all;
  for (const auto& version : model.name.empty() ? table.every_version() : table.find_all(model)) {
    all.push_back(version->statistics());
  }
  return all;
}

PipelineTicket Repository::infer(InferRequest request, std::function<void(InferResult)> done) {
  if (parts_->is_draining) {
    fail(ErrorKind::kUnavailable, "the server is shutting down, and takes no new requests");
  }
  std::shared_ptr<ModelVersion::Call> call = parts_->table.open_call(request.model);
  return ModelVersion::infer(std::move(call), std::move(request), std::move(done));
}

void Repository::index(bool only_ready,
                       std::function<void(std::optional<Error>, std::vector<IndexEntry>)> done) {
  const auto entries = std::make_shared<std::vector<IndexEntry>>();
  parts_->post(
      [parts = parts_.get(), entries, only_ready] {
        *entries = parts->table.index(find_models(parts->options.folders), only_ready);
      },
      [entries, done = std::move(done)](std::optional<Error> error) {
        done(std::move(error), std::move(*entries));
      });
}

void Repository::load(std::string name, std::optional<std::string> config_json, Done done) {
  // What waits in the queue is charged. Parsing a config takes many times its text.
  constexpr int64_t kParsedBytesPerByte = 64;
  const auto charge = std::make_shared<Reservation>(parts_->service.charge_request(
      std::ssize(name) + (config_json ? kParsedBytesPerByte * std::ssize(*config_json) : 0),
      "the config in the request"));
  parts_->post(
      [parts = parts_.get(), name = std::move(name), config_json = std::move(config_json), charge] {
        parts->require_explicit_control();
        parts->load(find_models(parts->options.folders), name, config_json);
      },
      std::move(done));
}

void Repository::unload(std::string name, Done done) {
  const auto charge = std::make_shared<Reservation>(
      parts_->service.charge_request(std::ssize(name), "the model's name"));
  parts_->post(
      [parts = parts_.get(), name = std::move(name), charge] {
        parts->require_explicit_control();
        parts->unload(name);
      },
      std::move(done));
}

void Repository::start_draining() {
  parts_->is_draining = true;
}

}  // namespace plimsoll
