#pragma once

#include <map>
#include <mutex>

#include "server/repository/model_folders.h"
#include "server/repository/model_loading.h"

namespace plimsoll {

// The models that are served, and why others are not. Any thread may read it; one changes it.
class ModelTable {
 public:
  // These throw as Repository's functions do.
  ModelVersions find_all(const ModelId& model) const;
  std::shared_ptr<ModelVersion> find(const ModelId& model) const;
  std::shared_ptr<ModelVersion::Call> open_call(const ModelId& model) const;

  ModelVersions every_version() const;
  std::vector<std::string> names() const;
  bool is_serving(const ModelId& model) const;
  // Whether a model that was to be loaded is not served.
  bool has_failed_model() const;
  std::vector<IndexEntry> index(const ModelFolders& on_disk, bool only_ready) const;

  // Returns the versions that were served until now. With no versions, the model is unloaded.
  ModelVersions replace(const std::string& name, ModelVersions versions);
  void note_failure(const std::string& name, std::string reason);
  void forget(const std::string& name);

 private:
  struct Model {
    ModelVersions versions;
    std::vector<int64_t> last_versions;  // those that were served before it was unloaded
    std::string failure;                 // of the last load
  };

  std::span<const std::shared_ptr<ModelVersion>> select(const ModelId& model) const;

  mutable std::mutex mutex_;
  std::map<std::string, Model> models_;
};

}  // namespace plimsoll
