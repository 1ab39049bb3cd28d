#include "checkpoint/hub_source.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/ascii.h"
#include "base/log.h"
#include "checkpoint/file.h"
#include "checkpoint/hub_download.h"
#include "checkpoint/quantisation.h"
#include "checkpoint/shard_index.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

struct TextFile {
  const char* name;
  bool is_usual;  // nearly every model has it, so going without deserves a warning
};

constexpr std::array<TextFile, 7> kTextFiles = {
    {{"tokenizer.json", true},
     {"tokenizer_config.json", true},
     {"generation_config.json", true},
     {"special_tokens_map.json", false},
     {"chat_template.jinja", false},
     {"additional_chat_templates/tool_use.jinja", false},
     {"chat_template.json", false}}};

class Cancelled : public Error {
 public:
  explicit Cancelled(std::string_view repo_id)
      : Error(ErrorKind::kUnavailable,
              fmt::format("the download of {} was cancelled; the next start resumes it", repo_id)) {
  }
};

class HubSource final : public ModelSource {
 public:
  HubSource(std::string repo_id, const ModelSourceOptions& options, std::string first_file)
      : repo_id_(std::move(repo_id)),
        first_file_(std::move(first_file)),
        options_(options),
        settings_(HubSettings::from_environment(options.download_dir, options.token)),
        cache_(settings_.cache_folder, repo_id_),
        client_(settings_, repo_id_, [this] { check_cancelled(); }) {
    if (settings_.wants_modelscope) {
      fail_input(
          "VLLM_USE_MODELSCOPE is not supported: give the folder of the downloaded model, or unset "
          "it to fetch {} from the Hugging Face hub",
          repo_id_);
    }
    choose_commit();
    if (first_file_ != "config.json") return;
    fetch_older_settings();
    fetch_image_settings();
  }

  const fs::path& folder() const override { return folder_; }

  void fetch_text_files() override {
    // With the tokenizer at hand, the files that the cache knows nothing of may well not exist.
    const bool can_do_without = is_cached("tokenizer.json");
    std::vector<HubFile> wanted;
    for (const auto& [name, is_usual] : kTextFiles) {
      if (is_cached(name)) continue;
      const auto add = [&, name = name](Patience patience) {
        if (std::optional<HubFile> file = look_up(name, patience)) wanted.push_back(*file);
      };
      if (!can_do_without) {
        add(Patience::kFull);
      } else if (!try_hub([&] { add(Patience::kBrief); }) && is_usual &&
                 !cache_.is_marked_absent(commit_, name)) {
        log_warning("{} of {} is not in the cache; going on without it", name, repo_id_);
      }
    }
    download(wanted);
    has_text_files_ = true;
    move_ref_if_complete();
  }

  void fetch_weights() override {
    const std::string index(kShardIndexName);
    const std::string unsharded(kUnshardedName);
    if (!is_cached(index) && !is_cached(unsharded)) {
      if (settings_.offline) fail_offline(fmt::format("{} or {}", unsharded, index));
      if (!fetch(index) && !fetch(unsharded)) {
        fail_without_safetensors(repo_id_, other_weight_files());
      }
    }
    if (is_cached(index)) fetch_shards(read_shard_index(folder_ / index));
    has_weights_ = true;
    move_ref_if_complete();
  }

 private:
  void choose_commit() {
    const std::string& revision = options_.revision;
    const bool is_pinned = is_commit_hash(revision);
    const std::optional<std::string> cached = is_pinned ? revision : cache_.read_ref(revision);
    if (cached && is_file(cache_.snapshot(*cached) / first_file_)) {
      if (is_pinned || !try_hub([&] { fetch_first_file(Patience::kBrief); })) use_commit(*cached);
      return;
    }
    if (settings_.offline) {
      fail(ErrorKind::kNotFound,
           "{} is not a folder here, and its revision '{}' is not in the cache at {}\n  offline "
           "mode is on: unset HF_HUB_OFFLINE to download it",
           repo_id_, revision, settings_.cache_folder.string());
    }
    try {
      fetch_first_file(Patience::kFull);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnavailable) throw;
      fail(error.kind(), "{}\n  ({} was taken as a hub id, since it is not a folder here)",
           error.what(), repo_id_);
    }
    cache_.write_ref(revision, commit_);
  }

  void fetch_first_file(Patience patience) {
    const HubLookup lookup = client_.look_up(options_.revision, first_file_, patience);
    if (!lookup.file) {
      fail(ErrorKind::kNotFound,
           "{} is not a folder here, and the hub has no {} for it at '{}'\n  {}", repo_id_,
           first_file_, options_.revision,
           lookup.surely_absent && first_file_ == "config.json"
               ? "GGUF and adapter repositories are not read: download a GGUF file and give its "
                 "path, or use the full model's safetensors release"
               : "check the spelling, and that HF_ENDPOINT serves this model");
    }
    use_commit(lookup.file->commit);
    if (!is_cached(first_file_)) download({*lookup.file});
  }

  // The plan depends on how large an image may be.
  void fetch_image_settings() {
    if (!Config::read(folder_ / first_file_).has("vision_config")) return;
    for (const std::string_view name : kImageSettingsFiles) {
      if (!is_cached(name)) try_hub([&] { fetch(std::string(name)); });
      if (is_cached(name)) return;
    }
  }

  // The plan needs them. Going by the name spares all other models the requests.
  void fetch_older_settings() {
    for (const OlderSettingsFile& file : kOlderSettingsFiles) {
      const bool is_named = lower_case(repo_id_).find(file.method) != std::string::npos;
      if (is_named && !is_cached(file.name) &&
          !Config::read(folder_ / first_file_).has("quantization_config")) {
        try_hub([&] { fetch(std::string(file.name)); });
      }
    }
  }

  void use_commit(const std::string& commit) {
    commit_ = commit;
    folder_ = cache_.snapshot(commit);
  }

  // For requests that the cache can stand in for. After one failure, no more are tried.
  bool try_hub(const std::function<void()>& request) {
    if (settings_.offline || hub_has_failed_) return false;
    try {
      request();
      return true;
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      const std::string_view message = error.what();
      log_warning("using the cached copy of {} without checking it against the hub: {}", repo_id_,
                  message.substr(0, message.find('\n')));
      hub_has_failed_ = true;
      return false;
    }
  }

  std::optional<HubFile> look_up(const std::string& name, Patience patience = Patience::kFull) {
    if (cache_.is_marked_absent(commit_, name)) return std::nullopt;
    if (settings_.offline) fail_offline(name);
    HubLookup lookup = client_.look_up(commit_, name, patience);
    if (lookup.surely_absent) cache_.mark_absent(commit_, name);
    return std::move(lookup.file);
  }

  [[noreturn]] void fail_offline(std::string_view name) const {
    fail(ErrorKind::kNotFound,
         "the cached copy of {} at {} has no {}\n  offline mode is on: unset HF_HUB_OFFLINE to "
         "download it",
         repo_id_, folder_.string(), name);
  }

  bool fetch(const std::string& name) {
    const std::optional<HubFile> file = look_up(name);
    if (file) download({*file});
    return file.has_value();
  }

  void fetch_shards(const ShardIndex& shards) {
    // An index none of whose shards are there gives way to a single file.
    const bool has_no_shard =
        std::ranges::none_of(shards, [&](const auto& shard) { return is_cached(shard.first); });
    if (has_no_shard && is_cached(kUnshardedName)) return;
    std::vector<HubFile> wanted;
    for (const auto& [shard, tensors] : shards) {
      if (is_cached(shard)) continue;
      const std::optional<HubFile> file = look_up(shard);
      if (!file) {
        if (has_no_shard && wanted.empty() && fetch(std::string(kUnshardedName))) return;
        fail(ErrorKind::kNotFound,
             "{} lacks the shard {}, which its {} names\n  its upload may be incomplete: try "
             "another revision",
             repo_id_, shard, kShardIndexName);
      }
      wanted.push_back(*file);
    }
    download(wanted);
  }

  std::vector<std::string> other_weight_files() {
    std::vector<std::string> names;
    for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
      if (is_cached(name) || look_up(name)) names.emplace_back(name);
    }
    return names;
  }

  // An older commit stays the offline fallback until this one can take its place.
  void move_ref_if_complete() const {
    if (has_text_files_ && has_weights_) cache_.write_ref(options_.revision, commit_);
  }

  bool is_cached(std::string_view name) const { return is_file(folder_ / name); }

  void download(const std::vector<HubFile>& files) const {
    download_files(settings_, repo_id_, cache_, files, [this] { check_cancelled(); });
  }

  void check_cancelled() const {
    if (options_.is_cancelled && options_.is_cancelled()) throw Cancelled(repo_id_);
  }

  std::string repo_id_;
  std::string first_file_;
  ModelSourceOptions options_;
  HubSettings settings_;
  HubCache cache_;
  HubClient client_;
  std::string commit_;
  fs::path folder_;
  bool hub_has_failed_ = false;
  bool has_text_files_ = false;
  bool has_weights_ = false;
};

}  // namespace

std::unique_ptr<ModelSource> open_hub_source(const std::string& repo_id,
                                             const ModelSourceOptions& options,
                                             std::string first_file) {
  if (!stays_inside_folder(options.revision)) {
    fail_input("'{}' is not the name of a branch, tag or commit", options.revision);
  }
  return std::make_unique<HubSource>(repo_id, options, std::move(first_file));
}

}  // namespace plimsoll
