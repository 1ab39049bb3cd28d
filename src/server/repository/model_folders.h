#pragma once

// The layout on disk: <repository>/<model>/<version>/<file>.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

// For each model, its folder in every repository that has one. A name from a client is only ever
// looked up here, so it cannot lead elsewhere.
using ModelFolders = std::map<std::string, std::vector<std::filesystem::path>>;

// Throws for a repository that cannot be read.
ModelFolders find_models(const std::vector<std::filesystem::path>& repositories);

// Throws for a model that is in no repository, or in several.
const std::filesystem::path& folder_of(const ModelFolders& models, const std::string& name);

// A number with no sign and no leading zero.
std::optional<int64_t> parse_version(std::string_view text);

// In rising order.
std::vector<int64_t> find_versions(const std::filesystem::path& model_folder);

// Changes when a file in the folders is added, removed or written.
uint64_t fingerprint_of(const std::vector<std::filesystem::path>& model_folders);

// Whether a file name from a config stays inside the folder that it is joined to.
bool stays_inside(std::string_view file_name);

}  // namespace plimsoll
