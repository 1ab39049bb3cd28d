#include "cli/memory_bars.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/byte_size.h"

namespace plimsoll {
namespace {

constexpr std::string_view kIndent = "  ";
constexpr int kWidestColumns = 100;

struct Look {
  std::string_view account;
  std::string_view plain;
  std::string_view unicode;  // without colour
  int colour = 0;            // of xterm's 256; each shows on light and on dark
};

// In the order of stacking. The last is for what is too small to show, or in no known account.
constexpr auto kLooks = std::to_array<Look>({
    {"weights", "#", "█", 32},
    {"kv_cache", "=", "▒", 214},
    {"recurrent_state", "%", "%", 166},
    {"encoded_images", "&", "&", 99},
    {"scratch", "+", "▓", 36},
    {"staging", "~", "~", 137},
    {"context", "@", "@", 117},
    {"kernels", "k", "k", 142},
    {"collectives", "c", "c", 125},
    {"program", "p", "░", 103},
    {"tokenizer", "t", "t", 185},
    {"grammars", "g", "g", 64},
    {"images", "i", "i", 44},
    {"requests", "r", "r", 175},
    {"pipelines", "#", "█", 32},  // in a repository's plan, which has no weights
    {"other", "*", "*", 244},
});
constexpr size_t kOther = kLooks.size() - 1;

using Cells = std::array<int, kLooks.size()>;

std::string repeated(std::string_view glyph, int count) {
  std::string text;
  for (; count > 0; --count) text += glyph;
  return text;
}

std::string paint(const Look& look, int count, const Terminal& terminal) {
  if (count <= 0) return "";
  if (!terminal.has_colour) {
    return repeated(terminal.has_unicode ? look.unicode : look.plain, count);
  }
  return fmt::format("\x1b[38;5;{}m{}\x1b[0m", look.colour,
                     repeated(terminal.has_unicode ? "█" : look.plain, count));
}

std::string_view limit_mark(const Terminal& terminal) {
  return terminal.has_unicode ? "┃" : "|";
}

// Shares `length` cells among the accounts. One that would not fill half a cell counts as other.
Cells share_cells(const MemoryBar& bar, int length) {
  std::array<double, kLooks.size()> bytes{};
  for (const auto& [name, account_bytes] : bar.accounts) {
    const size_t index = std::ranges::find(kLooks, name, &Look::account) - kLooks.begin();
    bytes[std::min(index, kOther)] += static_cast<double>(std::max<int64_t>(account_bytes, 0));
  }
  const double whole_bytes = std::max(
      {std::reduce(bytes.begin(), bytes.end()), static_cast<double>(bar.total_bytes), 1.0});
  Cells cells{};
  double shown = 0;
  int taken = 0;
  for (size_t index = 0; index < kOther; ++index) {
    const double share = length * bytes[index] / whole_bytes;
    if (share < 0.5) continue;
    shown += share;
    cells[index] = static_cast<int>(std::lround(shown)) - taken;
    taken += cells[index];
  }
  cells[kOther] = length - taken;
  return cells;
}

struct Scale {
  Scale(int width, int64_t limit, int64_t largest_bytes)
      : width(width),
        limit_bytes(limit),
        full_bytes(static_cast<double>(std::max({limit, largest_bytes, int64_t{1}}))),
        limit_cells(std::min(cells_of(limit), largest_bytes > limit ? width - 1 : width)) {}

  int cells_of(int64_t bytes) const {
    return static_cast<int>(std::lround(width * (static_cast<double>(bytes) / full_bytes)));
  }

  // Rounding neither hides a bar, nor moves its end to the other side of the limit.
  int length_of(int64_t bytes) const {
    if (bytes <= 0) return 0;
    if (bytes > limit_bytes) return std::max(cells_of(bytes), limit_cells + 1);
    return std::min(std::max(cells_of(bytes), 1), limit_cells);
  }

  int width;
  int64_t limit_bytes;
  double full_bytes;
  int limit_cells;
};

std::string draw_cells(const Cells& cells, const Scale& scale, const Terminal& terminal) {
  std::string within;
  std::string beyond;
  int at = 0;
  for (size_t index = 0; index < cells.size(); ++index) {
    const int count_within = std::clamp(scale.limit_cells - at, 0, cells[index]);
    within += paint(kLooks[index], count_within, terminal);
    beyond += paint(kLooks[index], cells[index] - count_within, terminal);
    at += cells[index];
  }
  return fmt::format(
      "{}{}{}{}{}", within, repeated(terminal.has_unicode ? "·" : ".", scale.limit_cells - at),
      limit_mark(terminal), beyond, repeated(" ", scale.width - std::max(at, scale.limit_cells)));
}

std::string wrap_items(std::span<const std::string> items, const Terminal& terminal) {
  const int columns = std::min(terminal.columns, kWidestColumns);
  std::string text;
  int used = 0;
  for (const std::string& item : items) {
    const int needed = columns_of(kIndent) + columns_of(item);
    if (used > 0 && used + needed >= columns) {
      text += '\n';
      used = 0;
    }
    text += fmt::format("{}{}", kIndent, item);
    used += needed;
  }
  return text + '\n';
}

}  // namespace

std::string draw_memory_bars(std::span<const MemoryBar> bars, int64_t limit_bytes,
                             const Terminal& terminal) {
  constexpr int kFigureColumns = 10;  // " 999.9 MiB"
  constexpr int kFewestCells = 4;
  int label_columns = 0;
  int64_t largest_bytes = 0;
  for (const MemoryBar& bar : bars) {
    label_columns = std::max(label_columns, columns_of(bar.label));
    largest_bytes = std::max(largest_bytes, bar.total_bytes);
  }
  const int other_columns = columns_of(kIndent) + label_columns + kFigureColumns + 3;
  const Scale scale(
      std::max(std::min(terminal.columns, kWidestColumns) - other_columns, kFewestCells),
      std::max<int64_t>(limit_bytes, 0), largest_bytes);

  std::string text;
  Cells drawn{};
  for (const MemoryBar& bar : bars) {
    const Cells cells = share_cells(bar, scale.length_of(bar.total_bytes));
    std::ranges::transform(cells, drawn, drawn.begin(), std::plus());
    text += fmt::format("{}{:<{}} {}{:>{}}\n", kIndent, bar.label, label_columns,
                        draw_cells(cells, scale, terminal), format_byte_size(bar.total_bytes),
                        kFigureColumns);
  }
  std::vector<std::string> legend;
  for (size_t index = 0; index < kLooks.size(); ++index) {
    if (drawn[index] == 0) continue;
    legend.push_back(
        fmt::format("{} {}", paint(kLooks[index], 1, terminal), kLooks[index].account));
  }
  legend.push_back(fmt::format("{} limit {}", limit_mark(terminal), format_byte_size(limit_bytes)));
  return text + wrap_items(legend, terminal);
}

}  // namespace plimsoll
