#pragma once

#include <cstdint>
#include <string_view>

namespace plimsoll {

// Finding a key takes time in proportion to their number.
inline constexpr int kMaxObjectKeys = 1024;

// What a JSON text holds, counted without parsing it. The counts are never too low, whether or not
// the text is valid.
struct JsonShape {
  int64_t values = 1;
  int64_t containers = 0;
  int64_t keys = 0;
  int64_t strings = 0;  // keys included
  int64_t string_bytes = 0;
  int64_t longest_run_bytes = 0;  // the most text that the parser holds for an error message

  // Counts another text too, which is parsed after this one.
  void include(const JsonShape& other);

  // Upper bounds on heap memory: the tree while it is built, read and destroyed, and what only
  // the parser holds.
  int64_t tree_bytes() const;
  int64_t parser_bytes() const;
};

// Throws kInvalidInput for an object with too many keys.
JsonShape measure_json(std::string_view text);

}  // namespace plimsoll
