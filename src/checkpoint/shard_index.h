#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

inline constexpr std::string_view kShardIndexName = "model.safetensors.index.json";
inline constexpr std::string_view kUnshardedName = "model.safetensors";

// The names of the tensors in each shard. Shard names are checked to stay inside the folder.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

ShardIndex read_shard_index(const std::filesystem::path& path);

// Throws the Error for a model with neither file. `file_names` are those that it does have.
[[noreturn]] void fail_without_safetensors(std::string_view model,
                                           const std::vector<std::string>& file_names);

}  // namespace plimsoll
