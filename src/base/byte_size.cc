#include "base/byte_size.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"

namespace plimsoll {
namespace {

// In lower case, and with no spaces around the number or underscores within it.
std::string plainly_spelled(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto letter = static_cast<unsigned char>(text[at]);
    const bool is_no_break = text.substr(at).starts_with(kNoBreakSpace);
    if (is_no_break) ++at;
    if (is_no_break || std::isspace(letter) != 0) {
      if (!plain.empty()) plain += ' ';
    } else if (letter != '_') {
      plain += static_cast<char>(std::tolower(letter));
    }
  }
  return plain;
}

[[noreturn]] void refuse_size(std::string_view text) {
  const auto has = [&](char letter) { return text.find(letter) != std::string_view::npos; };
  fail_input("'{}' is not a size{}: write it like 600MiB, 7.5GiB or 16GB{}", text,
             has('%')   ? " but a share"
             : has(',') ? ", as a comma can be read in two ways"
                        : "",
             has('%') ? ", or give a share of the GPU with --gpu-memory-utilization" : "");
}

std::optional<double> bytes_per_unit(std::string unit) {
  std::erase(unit, ' ');
  if (unit.empty() || unit == "b") return 1.0;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  if (power == std::string_view::npos) return std::nullopt;
  const std::string_view rest = std::string_view(unit).substr(1);
  if (rest == "b") return std::pow(1000.0, power + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024.0, power + 1);
  return std::nullopt;
}

}  // namespace

int64_t parse_byte_size(std::string_view text) {
  constexpr double kLargestBytes = 0x1p62;
  double number = 0;
  const std::string plain = plainly_spelled(text);
  const char* const end = plain.data() + plain.size();
  const auto [unit_begin, status] =
      std::from_chars(plain.data(), end, number, std::chars_format::fixed);
  const std::optional<double> unit = bytes_per_unit({unit_begin, end});
  if (status != std::errc() || !unit || !(number >= 0 && number * *unit < kLargestBytes)) {
    refuse_size(text);
  }
  return std::llround(number * *unit);
}

std::string format_byte_size(int64_t bytes) {
  constexpr std::array<std::string_view, 4> kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (std::abs(bytes) < kKiB) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; std::abs(value) >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", std::round(value * 100) / 100, kUnits[unit]);
}

}  // namespace plimsoll
