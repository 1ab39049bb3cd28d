#include "checkpoint/gguf/package.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <set>

#include "base/ascii.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "checkpoint/file.h"
#include "checkpoint/hub_cache.h"

namespace plimsoll::gguf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDefaultHost = "registry.ollama.ai/";
constexpr std::string_view kDefaultNamespace = "library/";
constexpr std::string_view kLayerPrefix = "application/vnd.ollama.image.";
constexpr int kNameParts = 4;  // host, namespace, model and tag
constexpr int64_t kLargestTextLayerBytes = 256 * kKiB;
constexpr size_t kMostListedNames = 20;

std::optional<fs::path> store_of(fs::path manifest) {
  for (int part = 0; part < kNameParts; ++part) manifest = manifest.parent_path();
  if (manifest.filename() != "manifests") return std::nullopt;
  return manifest.parent_path();
}

// As `ollama list` shows it.
std::string name_of(const fs::path& manifest, const fs::path& store) {
  std::string name = manifest.parent_path().lexically_relative(store / "manifests");
  if (name.starts_with(kDefaultHost)) {
    name.erase(0, kDefaultHost.size());
    if (name.starts_with(kDefaultNamespace)) name.erase(0, kDefaultNamespace.size());
  }
  return name + ":" + manifest.filename().string();
}

// The user's own, and then that of Ollama's Linux service.
std::vector<fs::path> stores() {
  const char* const chosen = std::getenv("OLLAMA_MODELS");  // NOLINT(concurrency-mt-unsafe)
  if (chosen != nullptr && *chosen != 0) return {chosen};
  std::vector<fs::path> paths;
  if (const char* const home = std::getenv("HOME")) {  // NOLINT(concurrency-mt-unsafe)
    paths.push_back(fs::path(home) / ".ollama/models");
  }
  paths.emplace_back("/usr/share/ollama/.ollama/models");
  return paths;
}

std::string relative_manifest_path(std::string_view name) {
  std::string path(name);
  const size_t last_part = path.rfind('/') + 1;  // a host may have a port
  const auto slashes = std::ranges::count(path, '/');
  if (const size_t colon = path.find(':', last_part); colon != std::string::npos) {
    path[colon] = '/';
  } else {
    path += "/latest";
  }
  if (slashes < 1) path.insert(0, kDefaultNamespace);
  if (slashes < 2) path.insert(0, kDefaultHost);
  if (slashes > 2 || path.ends_with('/') || path.find("//") != std::string::npos ||
      !stays_inside_folder(path)) {
    fail_input(
        "'{}' is not the name of an Ollama model: give {}NAME:TAG, as `ollama list` shows it", name,
        kOllamaPrefix);
  }
  return path;
}

bool is_same_name(std::string_view first, std::string_view second) {
  return lower_case(first) == lower_case(second);
}

fs::path checked_blob(const Config& layer, std::string_view kind, const fs::path& store,
                      const std::string& name) {
  constexpr std::string_view kHash = "sha256:";
  const auto digest = layer.get<std::string>("digest");
  if (!digest.starts_with(kHash) || !is_sha256(digest.substr(kHash.size()))) {
    layer.reject("digest", fmt::format("is '{:.100}', which names no blob", digest));
  }
  fs::path blob = store / "blobs" / ("sha256-" + digest.substr(kHash.size()));
  std::error_code failure;
  const auto size_bytes = static_cast<int64_t>(fs::file_size(blob, failure));
  if (failure == std::errc::no_such_file_or_directory) {
    fail(ErrorKind::kNotFound,
         "the {0} blob of Ollama's {1} is missing: {2}\n  run `ollama pull {1}`", kind, name,
         blob.string());
  }
  if (failure) fail_input("cannot read {}: {}", blob.string(), failure.message());
  if (const int64_t listed_bytes = layer.get_or("size", size_bytes); listed_bytes != size_bytes) {
    fail_input(
        "the {0} blob of Ollama's {1} has {2} bytes, but its manifest lists {3}: {4}\n"
        "  run `ollama rm {1}`, and pull or create it again",
        kind, name, size_bytes, listed_bytes, blob.string());
  }
  return blob;
}

std::string read_text_layer(const fs::path& blob) {
  if (File::open_to_read(blob).size_bytes() > kLargestTextLayerBytes) {
    fail_input("{} has more than {}, too much for a model's settings", blob.string(),
               format_byte_size(kLargestTextLayerBytes));
  }
  return read_file(blob);
}

std::vector<Config> layers_of(const fs::path& path) {
  const Json listed = read_json_file(path).value("layers", Json());
  if (!listed.is_array() && !listed.is_null())
    fail_input("{}: layers must be a list", path.string());
  std::vector<Config> layers;
  for (const Json& layer : listed) {
    layers.push_back(
        Config::parse(dump_json(layer), fmt::format("{}, layer {}", path.string(), layers.size())));
  }
  return layers;
}

Package open_manifest(const fs::path& path, const fs::path& store) {
  const Config manifest = Config::read(path);
  const std::string name = name_of(path, store);
  if (const std::optional<Config> config = manifest.section("config")) {
    checked_blob(*config, "config", store, name);
  }
  Package package;
  for (const Config& layer : layers_of(path)) {
    auto kind = layer.get<std::string>("mediaType");
    if (kind.starts_with(kLayerPrefix)) kind.erase(0, kLayerPrefix.size());
    if (kind == "adapter" || kind == "tensor") {
      fail_input("Ollama's {} has {} layers, which cannot be read: only a whole GGUF model can",
                 name, kind);
    }
    const fs::path blob = checked_blob(layer, kind, store, name);
    if (kind == "model" && package.file.empty()) {
      package.file = blob;
    } else if (kind == "params") {
      package.parameters = Config::parse(read_text_layer(blob), blob.string());
    } else if (kind == "system") {
      package.system_prompt = read_text_layer(blob);
    } else if (kind == "projector") {
      package.has_projector = true;
    } else if (kind != "license") {
      package.unused_layers.push_back(kind);
    }
  }
  if (package.file.empty()) {
    fail_input("Ollama's {} has no model layer in {}: a cloud model has no weights here", name,
               path.string());
  }
  return package;
}

std::vector<fs::path> manifests_in(const fs::path& store, std::error_code& failure) {
  std::vector<fs::path> manifests;
  for (fs::recursive_directory_iterator entry(store / "manifests", failure), end;
       !failure && entry != end; entry.increment(failure)) {
    if (entry.depth() == kNameParts - 1 && is_file(entry->path()))
      manifests.push_back(entry->path());
  }
  return manifests;
}

}  // namespace

bool is_package(const fs::path& model_path) {
  return is_file(model_path);
}

Package Package::open(const fs::path& model_path) {
  const std::optional<fs::path> store = store_of(model_path);
  return store && model_path.extension() != ".gguf" ? open_manifest(model_path, *store)
                                                    : Package{.file = model_path};
}

std::vector<std::string> list_ollama_models() {
  std::set<std::string> names;
  for (const fs::path& store : stores()) {
    std::error_code failure;
    for (const fs::path& manifest : manifests_in(store, failure))
      names.insert(name_of(manifest, store));
  }
  return {names.begin(), names.end()};
}

fs::path find_ollama_manifest(std::string_view name) {
  const std::string wanted = relative_manifest_path(name);
  std::vector<std::string> places;
  for (const fs::path& store : stores()) {
    const fs::path manifests = store / "manifests";
    if (is_file(manifests / wanted)) return fs::absolute(manifests / wanted);
    std::error_code failure;
    for (const fs::path& manifest : manifests_in(store, failure)) {
      if (is_same_name(manifest.lexically_relative(manifests).string(), wanted)) {
        return fs::absolute(manifest);
      }
    }
    places.push_back(failure ? fmt::format("{} ({})", store.string(), failure.message())
                             : store.string());
  }
  std::vector<std::string> others = list_ollama_models();
  if (others.size() > kMostListedNames) {
    others.resize(kMostListedNames);
    others.emplace_back("...");
  }
  fail(ErrorKind::kNotFound,
       "Ollama's store has no model {0}\n  looked in {1}{2}{3}\n"
       "  run `ollama pull {0}`, or set OLLAMA_MODELS to the store that has it",
       name, fmt::join(places, " and "),
       others.empty() ? "" : "\n  it has: ", fmt::join(others, ", "));
}

}  // namespace plimsoll::gguf
