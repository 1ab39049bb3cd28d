#include "server/common/json_shape.h"

#include <algorithm>
#include <array>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json_strings.h"

namespace plimsoll {
namespace {

// The parser refuses what nests deeper than this before it builds anything.
constexpr int kCountedDepth = 128;

// In an error message, a control character is spelled <U+000A>.
int quoted_bytes(char letter) {
  return static_cast<unsigned char>(letter) < 0x20 ? 8 : 1;
}

bool starts_number(char previous, char letter) {
  const bool is_after_gap =
      previous == '[' || previous == ',' || previous == ':' || previous == ' ';
  return is_after_gap && (letter == '-' || (letter >= '0' && letter <= '9'));
}

}  // namespace

void JsonShape::include(const JsonShape& other) {
  values += other.values;
  containers += other.containers;
  keys += other.keys;
  strings += other.strings;
  string_bytes += other.string_bytes;
  longest_run_bytes = std::max(longest_run_bytes, other.longest_run_bytes);
}

// Vectors double, so each holds up to three times its contents while it grows. An object that
// grows copies its members deeply, so everything can exist twice. Destroying a tree moves its
// values through one more vector.
int64_t JsonShape::tree_bytes() const {
  return 96 * values + 96 * containers + 192 * keys + 144 * strings + 2 * string_bytes;
}

// The parser keeps the text since the start of the last string or number, raw and decoded, and an
// error message copies it several times.
int64_t JsonShape::parser_bytes() const {
  return 12 * longest_run_bytes + 8 * kKiB;
}

JsonShape measure_json(std::string_view text) {
  JsonShape shape;
  std::array<int, kCountedDepth + 1> key_counts{};
  int depth = 0;
  int64_t run_bytes = 0;
  bool in_string = false;
  bool is_escaped = false;
  char previous = ' ';
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    // The parser reads a token's first byte before it forgets the last run.
    run_bytes += quoted_bytes(letter);
    shape.longest_run_bytes = std::max(shape.longest_run_bytes, run_bytes);
    if (in_string) {
      ++shape.string_bytes;
      in_string = is_escaped || letter != '"';
      is_escaped = !is_escaped && letter == '\\';
    } else if (letter == '"') {
      in_string = true;
      ++shape.strings;
      run_bytes = 1;
      const size_t skipped_bytes = plain_string_bytes(text.substr(at + 1));
      shape.string_bytes += static_cast<int64_t>(skipped_bytes);
      at += skipped_bytes;
    } else if (starts_number(previous, letter)) {
      run_bytes = 1;
    } else if (letter == ',') {
      ++shape.values;
    } else if (letter == '[' || letter == '{') {
      ++shape.containers;
      ++shape.values;
      depth = std::min(depth + 1, kCountedDepth);
      key_counts[depth] = 0;
    } else if (letter == ']' || letter == '}') {
      depth = std::max(depth - 1, 0);
    } else if (letter == ':') {
      ++shape.keys;
      if (++key_counts[depth] > kMaxObjectKeys && depth > 0) {
        fail_input("an object in the request body has more than {} keys", kMaxObjectKeys);
      }
    }
    previous = letter;
  }
  return shape;
}

}  // namespace plimsoll
