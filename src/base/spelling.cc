#include "base/spelling.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

namespace plimsoll {
namespace {

std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (letter != '-' && letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

// Swapping two neighbours is one slip.
size_t count_slips(std::string_view from, std::string_view to) {
  std::vector<size_t> older(to.size() + 1);
  std::vector<size_t> old(to.size() + 1);
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      row[j] =
          std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

size_t allowed_slips(size_t name_letters) {
  if (name_letters < 4) return 0;
  return name_letters < 9 ? 1 : 2;
}

}  // namespace

std::optional<std::string_view> near_miss(std::string_view typed,
                                          std::span<const std::string_view> names) {
  const std::string typed_letters = letters_of(typed);
  std::optional<std::string_view> best;
  size_t best_slips = SIZE_MAX;
  for (const std::string_view name : names) {
    const std::string letters = letters_of(name);
    const size_t allowed = allowed_slips(letters.size());
    if (typed_letters.size() > letters.size() + allowed) continue;
    const size_t slips = count_slips(typed_letters, letters);
    if (slips <= allowed && slips < best_slips) {
      best = name;
      best_slips = slips;
    }
  }
  return best;
}

}  // namespace plimsoll
