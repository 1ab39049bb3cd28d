#include "checkpoint/model_source.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/file.h"
#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_source.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

class FolderSource final : public ModelSource {
 public:
  explicit FolderSource(fs::path folder) : folder_(std::move(folder)) {}

  const fs::path& folder() const override { return folder_; }
  void fetch_text_files() override {}
  void fetch_weights() override {}

 private:
  fs::path folder_;
};

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::unique_ptr<ModelSource> open_folder(const fs::path& folder, const std::string& revision) {
  std::error_code failure;
  if (!fs::is_regular_file(folder / "config.json", failure)) {
    if (failure == std::errc::permission_denied) {
      fail_input("cannot look into the folder {}: {}", folder.string(), failure.message());
    }
    fail(ErrorKind::kNotFound, "the folder {} has no config.json\n  {}", folder.string(),
         is_folder(folder / "snapshots")
             ? "it is part of a hub cache: give the model's hub id, or a folder under snapshots/"
             : "give the folder that holds the model's config.json and safetensors files");
  }
  if (revision != ModelSourceOptions().revision) {
    log_warning("{} is a folder, so the revision '{}' has no effect", folder.string(), revision);
  }
  // Absolute, so that the files are found again after the process changes its directory.
  return std::make_unique<FolderSource>(fs::absolute(folder));
}

}  // namespace

std::unique_ptr<ModelSource> ModelSource::open(const std::string& model,
                                               const ModelSourceOptions& options) {
  if (model.empty()) fail_input("the model's name is empty: give a folder or a hub id");
  if (is_folder(model)) return open_folder(model, options.revision);
  if (model.ends_with(".gguf")) {
    fail_input("{} is a GGUF file, which is not supported yet: use the model's safetensors release",
               model);
  }
  if (is_file(model)) {
    fail_input("{} is a file: give the model's folder, {}", model,
               fs::absolute(model).parent_path().string());
  }
  if (is_hub_id(model)) return open_hub_source(model, options);
  std::error_code failure;
  if (!fs::exists(model, failure) && failure) {
    fail_input("cannot look for the folder {}: {}", model, failure.message());
  }
  fail(ErrorKind::kNotFound,
       "there is no folder {}\n  check the path, or give a hub id of the form OWNER/NAME", model);
}

}  // namespace plimsoll
