#include "text/jinja/template.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/parser.h"

namespace plimsoll::jinja {
namespace {

constexpr int64_t kMaxSourceBytes = 256 * kKiB;

}  // namespace

Template::Template(std::string_view source) : literals_(std::make_unique<Budget>(kGiB)) {
  if (std::ssize(source) > kMaxSourceBytes) {
    fail_input("line 1: the template has {} bytes, and the most allowed is {}", source.size(),
               kMaxSourceBytes);
  }
  root_ = parse(source, *literals_);
}

Text Template::render(Budget& budget, const Dict& variables) const {
  return Evaluator(budget, variables).run(root_);
}

}  // namespace plimsoll::jinja
