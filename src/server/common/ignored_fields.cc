#include "server/common/ignored_fields.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/log.h"
#include "server/common/api_error.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxListBytes = 512;
constexpr size_t kMaxNameBytes = 100;
constexpr std::string_view kSeparator = ", ";
constexpr std::string_view kOverflow = "...";

// Percent-encoded, and without the indexes of arrays.
std::string listed_name(std::string_view field) {
  std::string name;
  for (const unsigned char letter : field.substr(0, kMaxNameBytes)) {
    if (name.ends_with('[') && std::isdigit(letter) != 0) continue;
    const bool is_plain = (letter < 0x80 && std::isalnum(letter) != 0) ||
                          std::string_view("_-.[]").find(static_cast<char>(letter)) != name.npos;
    name += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return name.empty() ? "%22%22" : name;
}

std::vector<std::string_view> names_in(std::string_view list) {
  std::vector<std::string_view> names;
  while (!list.empty()) {
    names.push_back(list.substr(0, list.find(kSeparator)));
    list.remove_prefix(std::min(list.size(), names.back().size() + kSeparator.size()));
  }
  return names;
}

}  // namespace

void IgnoredFields::add(std::string_view field, std::string_view reason) {
  if (is_strict_) {
    refuse_field(field, fmt::format("{}, and this server refuses such fields (--strict)", reason));
  }
  const bool is_full = list_.size() > kMaxListBytes;
  if (is_full && list_.ends_with(kOverflow)) return;
  const std::string name = listed_name(field);
  if (std::ranges::count(names_in(list_), name) > 0) return;
  if (!list_.empty()) list_ += kSeparator;
  list_ += is_full ? kOverflow : name;
}

void IgnoredFieldLog::note(const IgnoredFields& fields) {
  for (const std::string_view name : names_in(fields.list())) {
    const std::lock_guard lock(mutex_);
    if (name == kOverflow || names_.size() == kMaxNames || !names_.emplace(name).second) continue;
    log_warning(
        "a request's field '{}' has no effect; from now on only the response header "
        "X-Plimsoll-Ignored-Fields names {}",
        name, names_.size() == kMaxNames ? "such fields" : "it");
  }
}

}  // namespace plimsoll
