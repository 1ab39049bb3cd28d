#include "checkpoint/model_source.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/spelling.h"
#include "checkpoint/file.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/model_config.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_source.h"
#include "checkpoint/quantisation.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

// Or a GGUF model, which stands where a folder would.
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

void warn_if_revision_is_set(const fs::path& folder, const std::string& revision) {
  if (revision == ModelSourceOptions().revision) return;
  log_warning("{} is a {}, so the revision '{}' has no effect", folder.string(),
              is_folder(folder) ? "folder" : "file", revision);
}

std::unique_ptr<ModelSource> open_package(const fs::path& path, const std::string& revision) {
  warn_if_revision_is_set(path, revision);
  return std::make_unique<FolderSource>(fs::absolute(path));
}

std::string advice_for_folder(const fs::path& folder) {
  if (is_folder(folder / "snapshots")) {
    return "it is part of a hub cache: give the model's hub id, or a folder under snapshots/";
  }
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (entry->path().extension() == ".gguf") {
      return "give the path of a GGUF file in it, such as " + entry->path().string();
    }
  }
  return "give the folder that holds the model's config.json and safetensors files";
}

std::unique_ptr<ModelSource> open_folder(const fs::path& folder, const std::string& revision) {
  std::error_code failure;
  if (!fs::is_regular_file(folder / "config.json", failure)) {
    if (failure == std::errc::permission_denied) {
      fail_input("cannot look into the folder {}: {}", folder.string(), failure.message());
    }
    fail(ErrorKind::kNotFound, "the folder {} has no config.json\n  {}", folder.string(),
         advice_for_folder(folder));
  }
  warn_if_revision_is_set(folder, revision);
  // Absolute, so that the files are found again after the process changes its directory.
  return std::make_unique<FolderSource>(fs::absolute(folder));
}

std::unique_ptr<ModelSource> open_files(const std::string& model,
                                        const ModelSourceOptions& options) {
  if (model.empty()) fail_input("the model's name is empty: give a folder or a hub id");
  if (is_folder(model)) return open_folder(model, options.revision);
  if (model.starts_with(gguf::kOllamaPrefix)) {
    return open_package(gguf::find_ollama_manifest(model.substr(gguf::kOllamaPrefix.size())),
                        options.revision);
  }
  if (model.ends_with(".gguf") && !is_file(model)) {
    fail(ErrorKind::kNotFound,
         "there is no GGUF file {}\n  check the path; one from the hub has to be downloaded first, "
         "with `hf download REPO FILE`",
         model);
  }
  if (model.ends_with(".gguf") || gguf::has_magic(model))
    return open_package(model, options.revision);
  if (is_file(model)) {
    fail_input("{} is a file: give the model's folder, {}", model,
               fs::absolute(model).parent_path().string());
  }
  if (is_hub_id(model)) return open_hub_source(model, options, "config.json");
  std::error_code failure;
  if (!fs::exists(model, failure) && failure) {
    fail_input("cannot look for the folder {}: {}", model, failure.message());
  }
  fail(ErrorKind::kNotFound,
       "there is no folder {}\n  check the path, or give a hub id of the form OWNER/NAME", model);
}

// A new field can be meant, as the file leaves out many that have defaults.
void warn_of_misspelt_overrides(const Config& config, const Config& overrides) {
  const std::vector<std::string> keys = config.keys();
  std::vector<std::string_view> names = {"rope_parameters", "rope_scaling", "rope_theta"};
  names.insert(names.end(), keys.begin(), keys.end());
  for (const std::string& key : overrides.keys()) {
    if (std::ranges::count(names, key) > 0 || config.is_null(key)) continue;
    if (const std::optional<std::string_view> meant = near_miss(key, names)) {
      log_warning("--hf-overrides sets {}, which config.json lacks; did you mean {}?", key, *meant);
    }
  }
}

}  // namespace

std::unique_ptr<ModelSource> ModelSource::open(const std::string& model,
                                               const ModelSourceOptions& options) {
  std::unique_ptr<ModelSource> source = open_files(model, options);
  if (options.config_overrides) {
    warn_of_misspelt_overrides(source->config(), *options.config_overrides);
  }
  source->config_overrides_ = options.config_overrides;
  return source;
}

Config ModelSource::config() const {
  return read_model_config(folder(), config_overrides_);
}

Config read_model_config(const fs::path& folder, const std::optional<Config>& overrides) {
  if (gguf::is_package(folder)) {
    for (const char* const key : {"quantization_config", "compression_config", "vision_config"}) {
      if (overrides && (overrides->has(key) || overrides->is_null(key))) {
        overrides->reject(key, "cannot be set for a GGUF file");
      }
    }
    const Config config = gguf::read_config(folder);
    return overrides ? config.overridden_by(*overrides) : config;
  }
  Config config = with_older_settings(Config::read(folder / "config.json"), folder);
  for (const std::string_view name : kImageSettingsFiles) {
    if (!config.has("vision_config") || !is_file(folder / name)) continue;
    const Config file = Config::read(folder / name);
    config = config.with_section(kImageSettingsKey, file.section(kImageSettingsKey).value_or(file));
    break;
  }
  return overrides ? config.overridden_by(*overrides) : config;
}

fs::path fetch_tokenizer(const std::string& tokenizer, const ModelSourceOptions& options) {
  if (is_folder(tokenizer)) {
    warn_if_revision_is_set(tokenizer, options.revision);
    return fs::absolute(tokenizer);
  }
  if (is_file(tokenizer) || !is_hub_id(tokenizer)) {
    fail(ErrorKind::kNotFound,
         "--tokenizer is {}, but it must be a hub id, or the folder that holds tokenizer.json",
         tokenizer);
  }
  const std::unique_ptr<ModelSource> source = open_hub_source(tokenizer, options, "tokenizer.json");
  source->fetch_text_files();
  return source->folder();
}

}  // namespace plimsoll
