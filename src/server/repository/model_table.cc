#include "server/repository/model_table.h"

#include <algorithm>
#include <utility>

namespace plimsoll {

std::span<const std::shared_ptr<ModelVersion>> ModelTable::select(const ModelId& model) const {
  const auto found = models_.find(model.name);
  if (found == models_.end()) {
    fail(ErrorKind::kNotFound, "Request for unknown model: '{:.100}' is not found", model.name);
  }
  const Model& known = found->second;
  if (known.versions.empty()) {
    fail(ErrorKind::kUnavailable, "Request for unknown model: '{}' has no available versions: {}",
         model.name, known.failure.empty() ? "it was unloaded" : known.failure);
  }
  if (model.version.empty()) return known.versions;
  const auto version = std::ranges::find(known.versions, parse_version(model.version).value_or(-1),
                                         &ModelVersion::number);
  if (version == known.versions.end()) {
    fail(ErrorKind::kNotFound, "Request for unknown model: '{}' version {:.100} is not found",
         model.name, model.version);
  }
  return {version, 1};
}

ModelVersions ModelTable::find_all(const ModelId& model) const {
  const std::lock_guard lock(mutex_);
  const auto versions = select(model);
  return {versions.begin(), versions.end()};
}

std::shared_ptr<ModelVersion> ModelTable::find(const ModelId& model) const {
  const std::lock_guard lock(mutex_);
  return select(model).back();
}

// Under the lock, so that a version that has been replaced gets no more calls.
std::shared_ptr<ModelVersion::Call> ModelTable::open_call(const ModelId& model) const {
  const std::lock_guard lock(mutex_);
  return select(model).back()->open_call();
}

ModelVersions ModelTable::every_version() const {
  const std::lock_guard lock(mutex_);
  ModelVersions all;
  for (const auto& [name, model] : models_) {
    all.insert(all.end(), model.versions.begin(), model.versions.end());
  }
  return all;
}

std::vector<std::string> ModelTable::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, model] : models_) names.push_back(name);
  return names;
}

bool ModelTable::is_serving(const ModelId& model) const {
  try {
    return find(model) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

bool ModelTable::has_failed_model() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(models_, [](const auto& named) {
    return named.second.versions.empty() && !named.second.failure.empty();
  });
}

std::vector<IndexEntry> ModelTable::index(const ModelFolders& on_disk, bool only_ready) const {
  const std::lock_guard lock(mutex_);
  std::vector<IndexEntry> entries;
  for (const auto& [name, model] : models_) {
    for (const auto& version : model.versions) {
      entries.push_back({name, std::to_string(version->number()), "READY", model.failure});
    }
    if (only_ready || !model.versions.empty() || !on_disk.contains(name)) continue;
    if (!model.failure.empty()) {
      entries.push_back({name, "", "UNAVAILABLE", model.failure});
      continue;
    }
    for (const int64_t number : model.last_versions) {
      entries.push_back({name, std::to_string(number), "UNAVAILABLE", "unloaded"});
    }
  }
  for (const auto& [name, folders] : on_disk) {
    if (only_ready || std::ranges::count(entries, name, &IndexEntry::name) > 0) continue;
    entries.push_back({name});
  }
  std::ranges::stable_sort(entries, {}, &IndexEntry::name);
  return entries;
}

ModelVersions ModelTable::replace(const std::string& name, ModelVersions versions) {
  const std::lock_guard lock(mutex_);
  if (versions.empty() && !models_.contains(name)) return {};
  Model& model = models_[name];
  model.failure.clear();
  if (!versions.empty()) model.last_versions.clear();
  for (const auto& version : versions) model.last_versions.push_back(version->number());
  return std::exchange(model.versions, std::move(versions));
}

void ModelTable::note_failure(const std::string& name, std::string reason) {
  const std::lock_guard lock(mutex_);
  models_[name].failure = std::move(reason);
}

void ModelTable::forget(const std::string& name) {
  const std::lock_guard lock(mutex_);
  models_.erase(name);
}

}  // namespace plimsoll
