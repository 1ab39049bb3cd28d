#include "text/tokenizer/unicode_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "text/tokenizer/utf8.h"

// utf8proc supplies the data only. Its own normalizer sorts a run of combining characters in
// quadratic time, and cannot carry marks along.

namespace plimsoll::tokenizing {
namespace {

struct Unit {
  uint32_t code : 21;
  uint32_t marks : 3;
  uint32_t combining_class : 8;
};

// `tokenizers` normalizes by Unicode 9, and so leaves these later characters as they are.
constexpr std::pair<char32_t, char32_t> kAfterUnicode9[] = {
    {0x7FD, 0x7FD},     {0x898, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
    {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},
    {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F2, 0xA7F4},
    {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x10781, 0x107BA}, {0x10D24, 0x10D27},
    {0x10EAB, 0x10EAC}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
    {0x11930, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47},
    {0x11A99, 0x11A99}, {0x11D42, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42},
    {0x16FF0, 0x16FF1}, {0x1E030, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
    {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

bool is_after_unicode_9(char32_t code) {
  const auto* range = std::partition_point(std::begin(kAfterUnicode9), std::end(kAfterUnicode9),
                                           [code](auto other) { return other.second < code; });
  return range != std::end(kAfterUnicode9) && range->first <= code;
}

std::optional<char32_t> compose_pair(char32_t first, char32_t second) {
  // Nothing composes with a character below U+0300. Older utf8proc wrongly lets a Hangul syllable
  // swallow U+11A7.
  if (second < 0x300 || second == 0x11A7) return std::nullopt;
  utf8proc_int32_t pair[] = {static_cast<utf8proc_int32_t>(first),
                             static_cast<utf8proc_int32_t>(second)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair, 2, options) != 1 || is_after_unicode_9(pair[0]))
    return std::nullopt;
  return pair[0];
}

// Gathers a base character and the combining characters after it, then orders and composes them.
class Cluster {
 public:
  Cluster(bool composed, MarkedText& output) : composed_(composed), output_(output) {}

  void add(Unit unit) {
    if (unit.combining_class == 0) {
      settle();
      if (units_.size() == 1 && absorb(unit)) return;
      write();
    }
    output_.limit().check(2 * units_.size());  // a combining character has two bytes or more
    units_.push_back(unit);
  }

  void flush() {
    settle();
    write();
  }

 private:
  bool absorb(Unit unit) {
    Unit& base = units_.front();
    if (!composed_ || base.combining_class != 0) return false;
    const std::optional<char32_t> composite = compose_pair(base.code, unit.code);
    if (!composite) return false;
    base.code = *composite;
    base.marks |= unit.marks;
    return true;
  }

  void settle() {
    if (units_.size() < 2) return;
    std::stable_sort(units_.begin(), units_.end(),
                     [](Unit a, Unit b) { return a.combining_class < b.combining_class; });
    size_t kept = 1;
    for (size_t i = 1; i < units_.size(); ++i) {
      const bool blocked = units_[kept - 1].combining_class == units_[i].combining_class;
      if (blocked || !absorb(units_[i])) units_[kept++] = units_[i];
    }
    units_.resize(kept);
  }

  void write() {
    for (const Unit unit : units_) output_.append(to_utf8(unit.code), unit.marks);
    units_.clear();
  }

  bool composed_;
  MarkedText& output_;
  std::vector<Unit> units_;
};

void add_decomposed(char32_t code, Marks marks, bool compatibility, Cluster& cluster) {
  if (code < 0x80 || is_after_unicode_9(code)) {
    cluster.add({code, marks, 0});
    return;
  }
  constexpr int kLongestDecomposition = 18;  // U+FDFA's, which Unicode promises not to exceed
  utf8proc_int32_t parts[kLongestDecomposition];
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts,
                                             kLongestDecomposition, options, nullptr);
  PLIMSOLL_CHECK(count >= 1 && count <= kLongestDecomposition);
  for (int i = 0; i < count; ++i) {
    cluster.add({static_cast<uint32_t>(parts[i]), marks,
                 static_cast<uint32_t>(utf8proc_get_property(parts[i])->combining_class)});
  }
}

}  // namespace

void append_in_form(UnicodeForm form, MarkedView input, MarkedText& output) {
  const std::string_view text = input.text;
  Cluster cluster(form.composed, output);
  for (size_t offset = 0; offset < text.size();) {
    // A run of ASCII stays as it is, except that its last character may take an accent.
    size_t ascii_end = offset;
    while (ascii_end < text.size() && static_cast<unsigned char>(text[ascii_end]) < 0x80) {
      ++ascii_end;
    }
    if (ascii_end > offset + 1) {
      cluster.flush();
      output.append(input.slice({offset, ascii_end - 1}));
      offset = ascii_end - 1;
    }
    const auto [code, bytes] = character_at(text, offset);
    add_decomposed(code, input.slice({offset, offset + bytes}).all_marks(), form.compatibility,
                   cluster);
    offset += bytes;
  }
  cluster.flush();
}

}  // namespace plimsoll::tokenizing
