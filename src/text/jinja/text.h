#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/text_span.h"

namespace plimsoll::jinja {

enum class Origin : bool { kTemplate, kCaller };

// UTF-8 text that knows of each byte whether the template or the caller wrote it.
class Text {
 public:
  explicit Text(Budget& budget) : bytes_(budget), flips_(budget) {}
  Text(Text&&) = default;
  Text(const Text&) = delete;

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  size_t code_points() const { return code_points_; }
  Budget& budget() const { return *flips_.get_allocator().budget; }

  Origin origin_at(size_t at) const;
  // kCaller if the caller wrote any of it.
  Origin least_trusted_origin() const { return flips_.empty() ? first_ : Origin::kCaller; }

  void reserve(size_t more_bytes);
  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append(const Text& other);
  void append(const Text& other, size_t begin, size_t end);
  void append_copies(const Text& other, size_t count);
  void truncate(size_t size);

  // Neighbours differ in origin, and none is empty. They stay charged to the budget.
  std::vector<TextSpan> spans() const;

 private:
  size_t flips_up_to(size_t at) const;
  Origin origin_after(size_t flip_count) const;
  void append_run(std::string_view bytes, Origin origin);
  void append_runs(const Text& other, size_t begin, size_t end);

  std::basic_string<char, std::char_traits<char>, Metered<char>> bytes_;
  Vector<size_t> flips_;  // the offsets at which the origin changes, ascending
  size_t code_points_ = 0;
  Origin first_ = Origin::kTemplate;
};

}  // namespace plimsoll::jinja
