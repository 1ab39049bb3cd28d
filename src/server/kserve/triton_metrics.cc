#include "server/kserve/triton_metrics.h"

#include <cmath>
#include <sstream>

#include "base/byte_size.h"
#include "base/files.h"
#include "engine/machine.h"
#include "server/common/prometheus_text.h"

namespace plimsoll {
namespace {

constexpr std::array<std::string_view, kFailureReasonCount> kFailureReasons{"REJECTED", "CANCELED",
                                                                            "BACKEND", "OTHER"};

struct Stage {
  std::string_view name;
  std::string_view help;
  TimeTotal ModelStatistics::* total;
  QuantilesUs RecentLatencies::* recent;  // null where no time is spent
};

constexpr auto kStages = std::to_array<Stage>({
    {"request", "Microseconds from accepting a request to having its outputs.",
     &ModelStatistics::success, &RecentLatencies::request},
    {"queue", "Microseconds that requests waited for a batch.", &ModelStatistics::queue,
     &RecentLatencies::queue},
    {"compute_input", "Always 0: reading inputs is part of computing.",
     &ModelStatistics::compute_input, nullptr},
    {"compute_infer", "Microseconds that requests spent in the pipeline.",
     &ModelStatistics::compute_infer, &RecentLatencies::compute},
    {"compute_output", "Always 0: writing outputs is part of computing.",
     &ModelStatistics::compute_output, nullptr},
});

std::string labels_of(const ModelStatistics& model) {
  return metric_label("model", model.name) + "," + metric_label("version", model.version);
}

double microseconds_of(const TimeTotal& total) {
  return std::floor(static_cast<double>(total.ns) / 1000);
}

void write_counts(PrometheusText& text, std::span<const ModelStatistics> models) {
  const auto write = [&](std::string_view type, std::string_view name, std::string_view help,
                         int64_t (*count_of)(const ModelStatistics&)) {
    text.begin(type, name, help);
    for (const auto& model : models)
      text.sample(labels_of(model), static_cast<double>(count_of(model)));
  };
  write("counter", "nv_inference_request_success", "Requests that were answered.",
        [](const auto& model) { return model.success.count; });
  write("counter", "nv_inference_count", "Samples in the requests that were answered.",
        [](const auto& model) { return model.inference_count; });
  write("counter", "nv_inference_exec_count", "Batches that were run.",
        [](const auto& model) { return model.execution_count; });
  write("gauge", "nv_inference_pending_request_count", "Requests that wait for a batch.",
        [](const auto& model) { return int64_t{model.pending_count}; });
  text.begin("counter", "nv_inference_request_failure", "Requests that failed, by reason.");
  for (const ModelStatistics& model : models) {
    for (int reason = 0; reason < kFailureReasonCount; ++reason) {
      text.sample(metric_label("model", model.name) + "," +
                      metric_label("reason", kFailureReasons[reason]) + "," +
                      metric_label("version", model.version),
                  static_cast<double>(model.failures[reason]));
    }
  }
}

void write_durations(PrometheusText& text, std::span<const ModelStatistics> models) {
  for (const Stage& stage : kStages) {
    const std::string name = fmt::format("nv_inference_{}_duration_us", stage.name);
    text.begin("counter", name, stage.help);
    for (const auto& model : models)
      text.sample(labels_of(model), microseconds_of(model.*stage.total));
  }
}

void write_summaries(PrometheusText& text, std::span<const ModelStatistics> models) {
  for (const Stage& stage : kStages) {
    const std::string name = fmt::format("nv_inference_{}_summary_us", stage.name);
    text.begin("summary", name, stage.help);
    for (const ModelStatistics& model : models) {
      const std::string labels = labels_of(model);
      text.summary(labels, (model.*stage.total).count, microseconds_of(model.*stage.total));
      for (size_t at = 0; at < kQuantiles.size(); ++at) {
        text.sample(fmt::format(R"({},quantile="{}")", labels, kQuantiles[at]),
                    stage.recent != nullptr ? (*model.recent.*stage.recent)[at] : 0);
      }
    }
  }
}

void write_gauge(PrometheusText& text, std::string_view name, std::string_view help,
                 std::optional<double> value, std::string_view labels = "") {
  if (!value) return;
  text.begin("gauge", name, help);
  text.sample(labels, *value);
}

// perf_analyzer needs gpu_uuid to be the only label.
void write_gpu(PrometheusText& text, const GpuReadings& gpu, double start_joules) {
  const std::string label = metric_label("gpu_uuid", gpu.uuid);
  write_gauge(text, "nv_gpu_utilization", "The share of the time in which a kernel ran.",
              gpu.utilization, label);
  write_gauge(text, "nv_gpu_memory_total_bytes", "The card's memory.", gpu.total_bytes, label);
  write_gauge(text, "nv_gpu_memory_used_bytes", "The card's memory that any process holds.",
              gpu.used_bytes, label);
  write_gauge(text, "nv_gpu_power_usage", "The card's power, in watts.", gpu.power_watts, label);
  write_gauge(text, "nv_gpu_power_limit", "The card's power limit, in watts.",
              gpu.power_limit_watts, label);
  if (!gpu.energy_joules) return;
  text.begin("counter", "nv_energy_consumption",
             "Joules that the card used since the server started.");
  text.sample(label, std::round((*gpu.energy_joules - start_joules) * 1000) / 1000);
}

void write_host_memory(PrometheusText& text) {
  const std::string table = try_read_file("/proc/meminfo").value_or("");
  const auto bytes_of = [&](std::string_view key) -> std::optional<double> {
    const size_t at = table.find(key);
    if (at == std::string::npos) return std::nullopt;
    return std::strtod(&table[at + key.size()], nullptr) * kKiB;
  };
  const std::optional<double> total = bytes_of("MemTotal:");
  const std::optional<double> available = bytes_of("MemAvailable:");
  if (!total || !available) return;
  write_gauge(text, "nv_cpu_memory_total_bytes", "The machine's memory.", total);
  write_gauge(text, "nv_cpu_memory_used_bytes", "The machine's memory that is not available.",
              *total - *available);
}

}  // namespace

TritonMetrics::TritonMetrics(const Runtime& runtime, const Repository& repository,
                             const TritonMetricsOptions& options)
    : gpu_(options.has_gpu_metrics ? runtime.machine().gpu.get() : nullptr),
      repository_(repository),
      options_(options),
      start_joules_(gpu_ != nullptr ? gpu_->readings().energy_joules.value_or(0) : 0) {
  cpu_utilization();
}

int64_t TritonMetrics::bytes_bound() const {
  constexpr int64_t kLinesPerModel = 48;
  constexpr int64_t kLineBytes = 96;  // apart from a model's labels
  int64_t bytes = 6 * kKiB;
  for (const ModelStatistics& model : repository_.statistics({})) {
    bytes += kLinesPerModel * (kLineBytes + std::ssize(labels_of(model)));
  }
  return bytes;
}

void TritonMetrics::append_to(std::string& page) const {
  PrometheusText text(page);
  const std::vector<ModelStatistics> models = repository_.statistics({});
  write_counts(text, models);
  if (options_.has_latency_counters) write_durations(text, models);
  if (!models.empty() && models.front().recent) write_summaries(text, models);

  const PipelineServiceStats service = repository_.service().stats();
  write_gauge(text, "nv_pinned_memory_pool_total_bytes", "Pinned host memory that is held now.",
              service.pinned_bytes);
  write_gauge(text, "nv_pinned_memory_pool_used_bytes", "Pinned host memory that requests use.",
              service.pinned_used_bytes);
  if (gpu_ != nullptr) write_gpu(text, gpu_->readings(), start_joules_);
  if (!options_.has_cpu_metrics) return;
  write_gauge(text, "nv_cpu_utilization", "The busy share of the machine's processors.",
              cpu_utilization());
  write_host_memory(text);
}

// Since the last scrape, unless that was too recent to tell.
double TritonMetrics::cpu_utilization() const {
  constexpr int kColumnCount = 8;  // those that follow are counted in these already
  constexpr int kIdleColumn = 3;
  constexpr int kWaitingColumn = 4;
  constexpr int64_t kFewestTicks = 100;
  const std::lock_guard lock(mutex_);
  std::istringstream table(try_read_file("/proc/stat").value_or(""));
  table.ignore(std::ssize("cpu"));
  CpuTicks now;
  int64_t ticks = 0;
  for (int column = 0; column < kColumnCount && table >> ticks; ++column) {
    now.all += ticks;
    if (column != kIdleColumn && column != kWaitingColumn) now.busy += ticks;
  }
  if (now.all - last_ticks_.all >= kFewestTicks) {
    last_utilization_ = std::round(1000.0 * static_cast<double>(now.busy - last_ticks_.busy) /
                                   static_cast<double>(now.all - last_ticks_.all)) /
                        1000;
    last_ticks_ = now;
  }
  return last_utilization_;
}

}  // namespace plimsoll
