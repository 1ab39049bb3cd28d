#include <strings.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <span>
#include <system_error>
#include <thread>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/memory_bars.h"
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

Json pools_json(const std::vector<ListedPool>& pools) {
  Json list = Json::array();
  for (const ListedPool& pool : pools) {
    Json accounts = Json::object();
    for (const auto& [name, bytes] : pool.accounts) accounts[name] = bytes;
    list.push_back({{"id", pool.id},
                    {"limit_bytes", pool.limit_bytes},
                    {"measured_bytes", pool.measured_bytes},
                    {"accounts", accounts}});
  }
  return pools.empty() ? Json() : list;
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
          {"pools", pools_json(listing.pools)},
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

struct Survey {
  std::vector<Neighbour> engines;
  std::vector<GpuUsage> gpus;
  std::string problem;  // why the GPUs are missing

  static Survey take() {
    std::vector<Neighbour> engines = list_neighbours();
    GpuSurvey survey = survey_gpus();
    for (GpuUsage& gpu : survey.gpus) keep_other_holders(gpu, engines);
    return {std::move(engines), std::move(survey.gpus),
            survey.problem.empty() ? "" : "the GPUs cannot be listed: " + survey.problem};
  }
};

Json survey_json(const Survey& survey) {
  Json report = {{"engines", Json::array()}, {"gpus", Json::array()}};
  for (const Neighbour& engine : survey.engines) {
    report["engines"].push_back(engine_json(engine, survey.gpus));
  }
  for (const GpuUsage& gpu : survey.gpus) report["gpus"].push_back(gpu_json(gpu));
  return report;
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

// Keeps its end, which tells paths apart.
void shorten(std::string& name, int columns) {
  constexpr std::string_view kGap = "...";
  const int excess = columns_of(name) - columns;
  if (excess <= 0) return;
  name.replace(0, cut_to_columns(name, excess + columns_of(kGap)).size(), kGap);
}

// The models' names give way to a window that is too narrow.
std::string engines_table(const Survey& survey, std::optional<int> window_columns = {}) {
  const std::vector<Neighbour>& engines = survey.engines;
  if (engines.empty()) return "No engine of yours is running.\n";
  std::vector<Row> rows = {
      {"PID", "MODEL", "PORT", "STATE", "DEVICE", "GPU MEMORY", "HOST MEMORY"}};
  for (size_t at = 0; at < engines.size(); ++at) {
    Row& row = rows.emplace_back(engine_row(engines[at], survey.gpus));
    if (at == 0 || !is_one_server(engines[at - 1], engines[at])) continue;
    if (engines[at - 1].listing.is_share || engines[at].listing.is_share) continue;
    for (std::string& memory : std::span(row).last(2)) {
      if (memory != "-") memory = "as above";
    }
  }
  std::array<int, kColumnCount> widths{};
  for (const Row& row : rows) {
    for (size_t at = 0; at < kColumnCount; ++at)
      widths[at] = std::max(widths[at], columns_of(row[at]));
  }
  if (window_columns) {
    constexpr int kFewestNameColumns = 12;
    int spare = *window_columns + 1;
    for (const int width : widths) spare -= width + 2;
    widths[1] = std::min(widths[1], std::max(widths[1] + spare, kFewestNameColumns));
    for (Row& row : rows) shorten(row[1], widths[1]);
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t at = 0; at + 1 < kColumnCount; ++at)
      text += fmt::format("{:<{}}  ", row[at], widths[at]);
    text += row.back() + '\n';
  }
  return text;
}

std::string gpus_text(const Survey& survey) {
  std::string text;
  for (const GpuUsage& gpu : survey.gpus) {
    text += fmt::format("\nGPU {} ({}): {} of {} is free\n", gpu.index, gpu.name,
                        format_byte_size(gpu.free_bytes), format_byte_size(gpu.total_bytes));
    for (const MemoryHolder& holder : gpu.holders) {
      text += fmt::format("  {} is held by pid {}: {}\n", format_byte_size(holder.bytes),
                          holder.pid, describe_command(holder.pid));
    }
  }
  return text;
}

std::string pool_bars(const EngineListing& listing, const Terminal& terminal) {
  if (listing.pools.empty()) {
    return fmt::format("\npid {} is of an older release, which lists no accounts\n", listing.pid);
  }
  std::string text;
  for (const ListedPool& pool : listing.pools) {
    MemoryBar bar{"now", pool.accounts};
    for (const ListedAccount& account : pool.accounts) bar.total_bytes += account.bytes;
    text += fmt::format("\npid {}, {}: {} measured from outside\n{}", listing.pid, pool.id,
                        format_byte_size(pool.measured_bytes),
                        draw_memory_bars({&bar, 1}, pool.limit_bytes, terminal));
  }
  if (listing.unlisted_pool_count > 0) {
    text += fmt::format("\npid {} has {} more pools: see GET /memory\n", listing.pid,
                        listing.unlisted_pool_count);
  }
  return text;
}

// A server's models share its pools, so those are drawn once.
std::string bars_text(const Survey& survey, const Terminal& terminal) {
  std::string text;
  for (auto first = survey.engines.begin(); first != survey.engines.end();) {
    const auto end = std::find_if(first + 1, survey.engines.end(), [&](const Neighbour& other) {
      return !is_one_server(*first, other);
    });
    const auto fullest = std::ranges::max_element(
        first, end, {}, [](const Neighbour& engine) { return engine.listing.pools.size(); });
    if (is_answering(*fullest)) text += pool_bars(fullest->listing, terminal);
    first = end;
  }
  return text;
}

std::string watch_frame(const Survey& survey, double interval_seconds) {
  const Terminal terminal = Terminal::of_standard_output();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  const std::string text = fmt::format(
      "{:02}:{:02}:{:02}, every {} s; Ctrl+C ends it\n\n{}{}{}{}", local.tm_hour, local.tm_min,
      local.tm_sec, interval_seconds,
      engines_table(survey, terminal.can_redraw ? std::optional(terminal.columns) : std::nullopt),
      bars_text(survey, terminal), gpus_text(survey),
      survey.problem.empty() ? "" : fmt::format("\nwarning: {}\n", survey.problem));
  return terminal.can_redraw ? as_screen(text, terminal) : text + '\n';
}

// It changes no mode of the terminal, so any signal may end it.
[[noreturn]] void watch(Survey survey, const PsOptions& options) {
  const double interval_seconds = options.interval_seconds.value_or(1);
  for (;; survey = Survey::take()) {
    const std::string frame = options.json ? dump_json(survey_json(survey)) + '\n'
                                           : watch_frame(survey, interval_seconds);
    if (std::fputs(frame.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
      fail(ErrorKind::kUnavailable, "the output cannot be written: {}",
           std::generic_category().message(errno));
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(interval_seconds));
  }
}

}  // namespace

int execute(PsOptions options) {
  const Survey survey = Survey::take();
  if (!survey.problem.empty()) log_warning("{}", survey.problem);
  if (options.watches) watch(survey, options);
  fmt::print("{}", options.json ? dump_json(survey_json(survey), 2) + '\n'
                                : engines_table(survey) + gpus_text(survey));
  return 0;
}

}  // namespace plimsoll
