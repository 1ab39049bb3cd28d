#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace plimsoll {

// The form that a reply must have.
struct OutputFormat {
  enum class Kind { kJsonObject, kJsonSchema, kRegex, kChoice, kGrammar, kStructuralTag };

  Kind kind = Kind::kJsonObject;
  std::string source;  // the schema, the pattern, the grammar or the tag
  std::vector<std::string> choices;
  bool allows_any_whitespace = true;  // between the parts of JSON

  bool operator==(const OutputFormat&) const = default;

  int64_t heap_bytes() const {
    int64_t bytes = std::ssize(source);
    for (const std::string& choice : choices) bytes += 64 + std::ssize(choice);
    return bytes;
  }
};

}  // namespace plimsoll
