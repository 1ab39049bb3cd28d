#include "server/repository/model_folders.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "base/error.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

// Enough for a version's own packages, and an end to a link that leads in a circle.
constexpr int kMostWatchedDepth = 8;

std::vector<fs::path> subfolders_of(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code problem;
  for (fs::directory_iterator entry(folder, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    std::error_code broken_link;
    if (entry->is_directory(broken_link)) found.push_back(entry->path());
  }
  if (problem) fail_input("cannot read the folder {}: {}", folder.string(), problem.message());
  return found;
}

}  // namespace

ModelFolders find_models(const std::vector<fs::path>& repositories) {
  ModelFolders models;
  for (const fs::path& repository : repositories) {
    for (const fs::path& folder : subfolders_of(repository)) {
      const std::string name = folder.filename();
      if (!name.starts_with('.') && name != "lost+found") models[name].push_back(folder);
    }
  }
  return models;
}

const fs::path& folder_of(const ModelFolders& models, const std::string& name) {
  const auto found = models.find(name);
  if (found == models.end()) fail_input("the repository has no such model");
  const std::vector<fs::path>& folders = found->second;
  if (folders.size() > 1) {
    fail_input("it is in both {} and {}", folders[0].string(), folders[1].string());
  }
  return folders.front();
}

std::optional<int64_t> parse_version(std::string_view text) {
  int64_t version = -1;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version < 0 || std::to_string(version) != text) return std::nullopt;
  return version;
}

std::vector<int64_t> find_versions(const fs::path& model_folder) {
  std::vector<int64_t> versions;
  for (const fs::path& folder : subfolders_of(model_folder)) {
    if (const auto version = parse_version(folder.filename().string()))
      versions.push_back(*version);
  }
  std::ranges::sort(versions);
  return versions;
}

uint64_t fingerprint_of(const std::vector<fs::path>& model_folders) {
  constexpr auto kOptions = fs::directory_options::follow_directory_symlink |
                            fs::directory_options::skip_permission_denied;
  uint64_t sum = 0;
  for (const fs::path& folder : model_folders) {
    std::error_code problem;
    for (fs::recursive_directory_iterator entry(folder, kOptions, problem), end;
         !problem && entry != end; entry.increment(problem)) {
      const bool is_python_cache = entry->path().filename() == "__pycache__";
      if (is_python_cache || entry.depth() == kMostWatchedDepth) entry.disable_recursion_pending();
      if (is_python_cache) continue;
      std::string facts = entry->path();
      if (std::error_code gone; entry->is_regular_file(gone)) {
        facts += fmt::format(" {} {}", entry->file_size(gone),
                             entry->last_write_time(gone).time_since_epoch().count());
      }
      sum += std::hash<std::string>()(facts);
    }
  }
  return sum;
}

bool stays_inside(std::string_view file_name) {
  const fs::path path(file_name);
  return path.is_relative() && file_name.find('\0') == std::string_view::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

}  // namespace plimsoll
