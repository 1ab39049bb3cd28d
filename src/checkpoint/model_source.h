#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/config.h"

namespace plimsoll {

struct ModelSourceOptions {
  std::string revision = "main";
  std::optional<std::filesystem::path> download_dir;  // instead of the standard hub cache
  std::optional<std::string> token;                   // for the hub, instead of HF_TOKEN
  std::optional<Config> config_overrides;             // fields that replace config.json's
  // Polled during downloads, on the calling thread. Returning true ends one with an Error; what
  // arrived is kept.
  std::function<bool()> is_cancelled;
};

// Where a model's files are: a folder, or a repository on the hub seen through the standard cache.
// Files arrive in stages, so that a model can be planned before its weights are downloaded.
class ModelSource {
 public:
  // `model` is a folder or a hub id. Afterwards config.json is in folder().
  static std::unique_ptr<ModelSource> open(const std::string& model,
                                           const ModelSourceOptions& options = {});
  virtual ~ModelSource() = default;

  virtual const std::filesystem::path& folder() const = 0;
  Config config() const;

  // Brings the tokenizer, the chat template and generation_config.json, where the model has them.
  virtual void fetch_text_files() = 0;
  // Brings the safetensors index and the shards that it names, or the one unsharded file.
  virtual void fetch_weights() = 0;

 private:
  std::optional<Config> config_overrides_;
};

// A vision model has its processor's settings in one of these.
inline constexpr std::array<std::string_view, 2> kImageSettingsFiles = {"preprocessor_config.json",
                                                                        "processor_config.json"};
inline constexpr std::string_view kImageSettingsKey = "image_processor";

// config.json, with those settings under that key.
Config read_model_config(const std::filesystem::path& folder,
                         const std::optional<Config>& overrides);

// The folder with the text files of `tokenizer`, a folder or a hub id that need hold no model.
std::filesystem::path fetch_tokenizer(const std::string& tokenizer,
                                      const ModelSourceOptions& options);

}  // namespace plimsoll
