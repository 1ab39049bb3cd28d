#include <strings.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/byte_size.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "device/gpu.h"

namespace plimsoll {
namespace {

bool is_on(const EngineListing& listing, const GpuUsage& gpu) {
  return ::strcasestr(listing.device_id.c_str(), gpu.bus_id.c_str()) != nullptr;
}

std::string device_name(const EngineListing& listing, const std::vector<GpuUsage>& gpus) {
  std::string names;
  for (const GpuUsage& gpu : gpus) {
    if (is_on(listing, gpu)) names += fmt::format("{}gpu{}", names.empty() ? "" : ",", gpu.index);
  }
  return names.empty() ? listing.device_id : names;
}

bool is_rank_of(int pid, int leader_pid) {
  const std::string status = try_read_file(fmt::format("/proc/{}/status", pid)).value_or("");
  return status.starts_with("Name:\tplimsoll-rank\n") &&
         status.find(fmt::format("\nPPid:\t{}\n", leader_pid)) != std::string::npos;
}

// Leaves what the listed engines do not account for, such as PyTorch's share of a Python program.
void keep_other_holders(GpuUsage& gpu, const std::vector<Neighbour>& engines) {
  for (MemoryHolder& holder : gpu.holders) {
    for (const Neighbour& engine : engines) {
      if (!is_on(engine.listing, gpu)) continue;
      if (is_rank_of(holder.pid, engine.listing.pid)) holder.bytes = -1;
      if (engine.listing.pid != holder.pid) continue;
      holder.bytes = engine.can_be_stopped ? -1 : holder.bytes - engine.listing.device_bytes;
    }
  }
  std::erase_if(gpu.holders, [](const MemoryHolder& holder) { return holder.bytes < 0; });
  std::ranges::sort(gpu.holders, std::greater(), &MemoryHolder::bytes);
}

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

Json engine_json(const Neighbour& engine, const std::vector<GpuUsage>& gpus) {
  const EngineListing& listing = engine.listing;
  const std::optional<int> port = port_of(listing);
  return {{"pid", listing.pid},
          {"model", text_or_null(listing.model)},
          {"port", port ? Json(*port) : Json()},
          {"url", text_or_null(listing.url)},
          {"state", listing.state},
          {"device", text_or_null(device_name(listing, gpus))},
          {"device_bytes", is_answering(engine) ? Json(listing.device_bytes) : Json()},
          {"host_bytes", is_answering(engine) ? Json(listing.host_bytes) : Json()},
          {"command", describe_command(listing.pid)}};
}

Json gpu_json(const GpuUsage& gpu) {
  Json holders = Json::array();
  for (const MemoryHolder& holder : gpu.holders) {
    holders.push_back(
        {{"pid", holder.pid}, {"bytes", holder.bytes}, {"command", describe_command(holder.pid)}});
  }
  return {{"index", gpu.index},           {"name", gpu.name},
          {"bus_id", gpu.bus_id},         {"total_bytes", gpu.total_bytes},
          {"free_bytes", gpu.free_bytes}, {"other_holders", holders}};
}

void print_json(const std::vector<Neighbour>& engines, const std::vector<GpuUsage>& gpus) {
  Json report = {{"engines", Json::array()}, {"gpus", Json::array()}};
  for (const Neighbour& engine : engines) report["engines"].push_back(engine_json(engine, gpus));
  for (const GpuUsage& gpu : gpus) report["gpus"].push_back(gpu_json(gpu));
  fmt::print("{}\n", dump_json(report, 2));
}

constexpr size_t kColumnCount = 7;
using Row = std::array<std::string, kColumnCount>;

Row engine_row(const Neighbour& engine, const std::vector<GpuUsage>& gpus) {
  const EngineListing& listing = engine.listing;
  const std::string pid = listing.pid > 0 ? std::to_string(listing.pid) : "-";
  if (!is_answering(engine)) return {pid, "-", "-", listing.state, "-", "-", "-"};
  return {pid,
          listing.model,
          address_of(listing).value_or("-"),
          listing.state,
          device_name(listing, gpus),
          listing.device_id == kCpuDeviceId ? "-" : format_byte_size(listing.device_bytes),
          format_byte_size(listing.host_bytes)};
}

void print_engines(const std::vector<Neighbour>& engines, const std::vector<GpuUsage>& gpus) {
  if (engines.empty()) return fmt::print("No engine of yours is running.\n");
  std::vector<Row> rows = {
      {"PID", "MODEL", "PORT", "STATE", "DEVICE", "GPU MEMORY", "HOST MEMORY"}};
  for (size_t at = 0; at < engines.size(); ++at) {
    Row& row = rows.emplace_back(engine_row(engines[at], gpus));
    if (at == 0 || !is_one_server(engines[at - 1], engines[at])) continue;
    for (std::string& memory : std::span(row).last(2)) {
      if (memory != "-") memory = "as above";
    }
  }
  std::array<size_t, kColumnCount> widths{};
  for (const Row& row : rows) {
    for (size_t at = 0; at < kColumnCount; ++at) widths[at] = std::max(widths[at], row[at].size());
  }
  for (const Row& row : rows) {
    for (size_t at = 0; at + 1 < kColumnCount; ++at) fmt::print("{:<{}}  ", row[at], widths[at]);
    fmt::print("{}\n", row.back());
  }
}

void print_gpu(const GpuUsage& gpu) {
  fmt::print("\nGPU {} ({}): {} of {} is free\n", gpu.index, gpu.name,
             format_byte_size(gpu.free_bytes), format_byte_size(gpu.total_bytes));
  for (const MemoryHolder& holder : gpu.holders) {
    fmt::print("  {} is held by pid {}: {}\n", format_byte_size(holder.bytes), holder.pid,
               describe_command(holder.pid));
  }
}

}  // namespace

int execute(PsOptions options) {
  const std::vector<Neighbour> engines = list_neighbours();
  GpuSurvey survey = survey_gpus();
  if (!survey.problem.empty()) log_warning("the GPUs cannot be listed: {}", survey.problem);
  for (GpuUsage& gpu : survey.gpus) keep_other_holders(gpu, engines);
  if (options.json) {
    print_json(engines, survey.gpus);
    return 0;
  }
  print_engines(engines, survey.gpus);
  for (const GpuUsage& gpu : survey.gpus) print_gpu(gpu);
  return 0;
}

}  // namespace plimsoll
