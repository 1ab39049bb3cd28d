#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/syntax.h"

namespace plimsoll::jinja {

// A parsed template, in the dialect of `transformers`. Immutable, so any thread may render it.
class Template {
 public:
  // Errors, here and in render(), start with "line N: ".
  explicit Template(std::string_view source);
  Template(Template&&) = default;

  // `budget` must outlive the result.
  Text render(Budget& budget, const Dict& variables) const;

 private:
  std::unique_ptr<Budget> literals_;
  Node root_;
};

}  // namespace plimsoll::jinja
