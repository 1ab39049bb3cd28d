#include "cli/completion.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <sstream>

#include "base/error.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_settings.h"
#include "cli/flags/arguments.h"
#include "cli/listing.h"

namespace plimsoll {
namespace {

// Stands for the typed word, to see what the parser takes it for.
constexpr const char* kCursor = "\x01";

std::set<std::string> cached_hub_ids() {
  constexpr std::string_view kPrefix = "models--";
  std::set<std::string> ids;
  std::error_code error;
  const std::filesystem::path cache = HubSettings::from_environment({}, {}).cache_folder;
  for (std::filesystem::directory_iterator entry(cache, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string id = entry->path().filename();
    if (!id.starts_with(kPrefix)) continue;
    id.erase(0, kPrefix.size());
    if (const size_t dashes = id.find("--"); dashes != std::string::npos)
      id.replace(dashes, 2, "/");
    if (is_hub_id(id)) ids.insert(id);
  }
  return ids;
}

}  // namespace

Suggestions::Suggestions(std::string_view typed) : typed_(typed) {
  if (typed.starts_with('-')) flag_prefix_ = typed.substr(0, typed.find('=') + 1);
}

void Suggestions::offer(std::string_view word, std::string_view meaning) {
  const std::string whole = flag_prefix_ + std::string(word);
  if (!whole.starts_with(typed_)) return;
  lines_ += meaning.empty() ? whole + '\n' : fmt::format("{}\t{}\n", whole, meaning);
}

void Suggestions::offer_for_command(const FlagSet& flags, std::span<const std::string> earlier) {
  const bool is_after_flags = std::ranges::count(earlier, "--") > 0;
  if (typed_.starts_with('-') && flag_prefix_.empty() && !is_after_flags) return offer_flags(flags);
  Words words(earlier.begin(), earlier.end());
  words.push_back(flag_prefix_ + kCursor);
  try {
    auto [positionals, settings] = read_arguments(words, flags);
    for (const Flag* flag : settings.flags()) {
      if (std::ranges::count(settings.take(flag->name), kCursor) > 0) return offer_values(*flag);
    }
    if (!positionals.empty() && positionals.back() == kCursor) {
      offer_positional(flags.command(), positionals.size() - 1);
    }
  } catch (const Error&) {
    // The mistake is named when the line is run. Here it would be printed into the line.
    lines_.clear();
  }
}

std::string Suggestions::text() const {
  constexpr std::array<std::string_view, 3> kNames = {"none", "files", "folders"};
  return fmt::format("{}\n{}", kNames[static_cast<size_t>(paths_)], lines_);
}

void Suggestions::offer_flags(const FlagSet& flags) {
  for (const Flag& flag : flags.all()) {
    if (flag.heading.empty()) continue;
    offer("--" + flag.name, flag.help);
    // They would double the list, so they wait until they are begun.
    if (flag.shape == ValueShape::kSwitch && typed_.starts_with("--no")) {
      offer("--no-" + flag.name, "The opposite of --" + flag.name);
    }
  }
  offer("--help", "List the flags, with examples");
}

// In the help, a choice is in lower case and a kind of value in capitals.
void Suggestions::offer_values(const Flag& flag) {
  std::istringstream kinds(flag.kind == "BOOL" ? "true|false" : flag.kind);
  for (std::string kind; std::getline(kinds, kind, '|');) {
    if (kind == "FILE" || kind == "PATH") offer_paths(Paths::kFiles);
    if (kind == "FOLDER") offer_paths(Paths::kFolders);
    if (kind == "MODEL") offer_models();
    if (kind[0] >= 'a' && kind[0] <= 'z') offer(kind);
  }
}

void Suggestions::offer_positional(std::string_view command, size_t index) {
  if (command == "ps" || (index > 0 && command != "serve")) return;
  if (command == "stop") return offer_servers();
  if (command != "completion") return offer_models();
  for (const char* shell : {"bash", "fish", "zsh"}) offer(shell);
}

void Suggestions::offer_models() {
  for (const std::string& id : cached_hub_ids()) offer(id, "In the hub cache");
  for (const std::string& name : gguf::list_ollama_models()) {
    offer(std::string(gguf::kOllamaPrefix) + name, "In Ollama's store");
  }
  // A shell would take what follows the colon for a file's name.
  if (!typed_.starts_with(flag_prefix_ + std::string(gguf::kOllamaPrefix))) {
    offer_paths(Paths::kFiles);
  }
}

void Suggestions::offer_servers() {
  std::set<std::string> offered;
  for (const Neighbour& neighbour : list_neighbours()) {
    if (!neighbour.can_be_stopped) continue;
    const EngineListing& listing = neighbour.listing;
    const std::string address = address_of(listing).value_or("");
    if (port_of(listing) && offered.insert(address).second) offer(address, listing.model);
    if (offered.insert(listing.model).second) offer(listing.model, "At " + listing.url);
  }
}

}  // namespace plimsoll
