#pragma once

#include <string>
#include <vector>

#include "text/grammar/meter.h"
#include "text/grammar/output_format.h"

namespace plimsoll {

// In a row, between the parts of JSON. Without a bound, a model can pad until its tokens run out.
inline constexpr int kMostJsonWhitespace = 32;

// A format as XGrammar is given it.
struct FormatSource {
  enum class Language { kJsonSchema, kRegex, kEbnf, kLark, kStructuralTag };
  struct Pattern {
    std::string schema;  // of a string with just that pattern
    std::string place;
  };

  Language language = Language::kJsonSchema;
  std::string text;
  bool has_schemas = false;
  std::vector<Pattern> patterns;  // those of its schemas
  int64_t taken_bytes = 0;        // from the meter, for the caller to give back
};

// Inside the meter's run(). Throws kInvalidInput naming what would not be enforced.
FormatSource source_of(const OutputFormat& format, Meter& meter);

}  // namespace plimsoll
