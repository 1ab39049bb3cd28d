#include "server/common/prometheus_text.h"

#include <fmt/format.h>

#include <iterator>

#include "server/common/json_text.h"

namespace plimsoll {
namespace {

std::string spell_bound(double bound) {
  const std::string text = fmt::format("{:g}", bound);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace

std::string metric_label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : to_valid_utf8(value)) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

void PrometheusText::begin(std::string_view type, std::string_view name, std::string_view help) {
  name_ = name;
  fmt::format_to(std::back_inserter(out_), "# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

void PrometheusText::summary(std::string_view labels, int64_t count, double sum) {
  write_line("_count", labels, static_cast<double>(count));
  write_line("_sum", labels, sum);
}

void PrometheusText::histogram(std::string_view labels, const Histogram& histogram,
                               double highest_bound) {
  const auto write_bucket = [&](std::string_view bound, int64_t count) {
    write_line("_bucket", fmt::format("{}{}le=\"{}\"", labels, labels.empty() ? "" : ",", bound),
               static_cast<double>(count));
  };
  int64_t count = 0;
  for (size_t at = 0; at < histogram.bounds.size() && histogram.bounds[at] <= highest_bound; ++at) {
    count += histogram.counts[at];
    write_bucket(spell_bound(histogram.bounds[at]), count);
  }
  write_bucket("+Inf", histogram.count);
  summary(labels, histogram.count, histogram.sum);
}

void PrometheusText::write_line(std::string_view suffix, std::string_view labels, double value) {
  out_.append(name_).append(suffix);
  if (!labels.empty()) out_.append("{").append(labels).append("}");
  fmt::format_to(std::back_inserter(out_), " {}\n", value);
}

}  // namespace plimsoll
