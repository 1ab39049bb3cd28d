#include "checkpoint/shard_index.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/config.h"
#include "checkpoint/file.h"

namespace plimsoll {

ShardIndex read_shard_index(const std::filesystem::path& path) {
  const Config index = Config::read(path);
  const std::optional<Config> weight_map = index.section("weight_map");
  if (!weight_map) index.reject("weight_map", "is missing");
  ShardIndex shards;
  for (std::string& tensor : weight_map->keys()) {
    const auto shard = weight_map->get<std::string>(tensor);
    if (!stays_inside_folder(shard)) {
      weight_map->reject(
          tensor, fmt::format("names '{:.200}', which is not inside the model's folder", shard));
    }
    shards[shard].push_back(std::move(tensor));
  }
  if (shards.empty()) index.reject("weight_map", "lists no tensors");
  return shards;
}

void fail_without_safetensors(std::string_view model, const std::vector<std::string>& file_names) {
  const auto first_with = [&](std::string_view extension) -> const std::string* {
    const auto found = std::ranges::find_if(file_names, [&](const std::string& name) {
      return name.ends_with(extension) || name.ends_with(fmt::format("{}.index.json", extension));
    });
    return found == file_names.end() ? nullptr : &*found;
  };
  std::string advice = "download its weights, or check the path";
  if (const std::string* stray = first_with(".safetensors")) {
    advice = fmt::format(
        "{} is not read without the index: restore the index, or rename it to {} "
        "if it holds the whole model",
        *stray, kUnshardedName);
  } else if (const std::string* gguf = first_with(".gguf")) {
    advice = fmt::format("{} is GGUF: give that file's path in place of the folder's", *gguf);
  } else {
    for (const std::string_view extension : {".bin", ".pth", ".pt"}) {
      if (const std::string* pickle = first_with(extension)) {
        advice = fmt::format(
            "{} is in PyTorch's pickle format, which is not supported: load the "
            "model with transformers and call save_pretrained() to convert it",
            *pickle);
        break;
      }
    }
  }
  fail(ErrorKind::kNotFound, "{} has neither {} nor {}\n  {}", model, kUnshardedName,
       kShardIndexName, advice);
}

}  // namespace plimsoll
