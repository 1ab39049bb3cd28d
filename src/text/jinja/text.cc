#include "text/jinja/text.h"

#include <algorithm>

#include "text/jinja/unicode.h"

namespace plimsoll::jinja {

size_t Text::flips_up_to(size_t at) const {
  return std::upper_bound(flips_.begin(), flips_.end(), at) - flips_.begin();
}

Origin Text::origin_after(size_t flip_count) const {
  return (flip_count % 2 == 1) == (first_ == Origin::kCaller) ? Origin::kTemplate : Origin::kCaller;
}

Origin Text::origin_at(size_t at) const {
  return origin_after(flips_up_to(at));
}

void Text::reserve(size_t more_bytes) {
  if (more_bytes <= bytes_.capacity() - size()) return;
  // Grows by a quarter: std::string would double, and callers must set the peak aside.
  decltype(bytes_) larger(budget());
  larger.reserve(std::max(size() + more_bytes, size() + size() / 4));
  larger.append(bytes_);
  bytes_.swap(larger);
}

void Text::append_run(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  budget().step();
  reserve(bytes.size());
  if (bytes_.empty()) {
    first_ = origin;
  } else if (origin != origin_after(flips_.size())) {
    flips_.push_back(size());
  }
  bytes_.append(bytes);
}

void Text::append_runs(const Text& other, size_t begin, size_t end) {
  reserve(end - begin);
  for (size_t flip = other.flips_up_to(begin); begin < end; ++flip) {
    const size_t stop = flip < other.flips_.size() ? std::min(other.flips_[flip], end) : end;
    append_run(other.view().substr(begin, stop - begin), other.origin_after(flip));
    begin = stop;
  }
}

void Text::append(std::string_view bytes, Origin origin) {
  budget().step(bytes.size() / 32);
  append_run(bytes, origin);
  code_points_ += count_code_points(bytes);
}

void Text::append(const Text& other) {
  append_runs(other, 0, other.size());
  code_points_ += other.code_points_;
}

void Text::append(const Text& other, size_t begin, size_t end) {
  if (begin >= end) return;
  budget().step((end - begin) / 32);
  append_runs(other, begin, end);
  code_points_ += count_code_points(other.view().substr(begin, end - begin));
}

void Text::append_copies(const Text& other, size_t count) {
  if (other.size() == 0) return;
  constexpr size_t kMoreThanAnyBudget = size_t{1} << 56;
  reserve(std::min(count, kMoreThanAnyBudget / other.size()) * other.size());
  for (size_t copy = 0; copy < count; ++copy) append(other);
}

void Text::truncate(size_t size) {
  code_points_ -= count_code_points(view().substr(size));
  bytes_.resize(size);
  while (!flips_.empty() && flips_.back() >= size) flips_.pop_back();
}

std::vector<TextSpan> Text::spans() const {
  std::vector<TextSpan> spans;
  if (bytes_.empty()) return spans;
  budget().charge((flips_.size() + 1) * sizeof(TextSpan));
  spans.reserve(flips_.size() + 1);
  size_t begin = 0;
  for (size_t flip = 0; flip <= flips_.size(); ++flip) {
    const size_t end = flip < flips_.size() ? flips_[flip] : size();
    budget().charge(end - begin);
    spans.push_back(
        {std::string(view().substr(begin, end - begin)), origin_after(flip) == Origin::kCaller});
    begin = end;
  }
  return spans;
}

}  // namespace plimsoll::jinja
