#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "engine/histogram.h"

namespace plimsoll {

// `name="value"`, escaped.
std::string metric_label(std::string_view name, std::string_view value);

// Writes Prometheus's text format. Labels are given as metric_label()s, joined by commas.
//
// Queries match a bucket's bound as text, so bounds are spelled as Python's client spells them
// ("1.0"), which the C++ client cannot do.
class PrometheusText {
 public:
  explicit PrometheusText(std::string& out) : out_(out) {}

  // Starts the family that the following samples belong to. `name` must last until the next.
  void begin(std::string_view type, std::string_view name, std::string_view help);

  void sample(std::string_view labels, double value) { write_line("", labels, value); }
  void summary(std::string_view labels, int64_t count, double sum);
  // Buckets above `highest_bound` are left out.
  void histogram(std::string_view labels, const Histogram& histogram,
                 double highest_bound = std::numeric_limits<double>::max());

 private:
  void write_line(std::string_view suffix, std::string_view labels, double value);

  std::string& out_;
  std::string_view name_;
};

}  // namespace plimsoll
