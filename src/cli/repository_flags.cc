#include "cli/repository_flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/thread_pool.h"
#include "cli/flags/flag_group.h"
#include "cli/triton_verdicts.h"

namespace plimsoll {
namespace {

constexpr int kUsualGrpcPort = 8001;
constexpr int kUsualMetricsPort = 8002;
constexpr int kMostIoThreads = 256;
constexpr int64_t kLargestInputBytes = 2 * kGiB - 1;  // protobuf's, and Triton's

// Those of a language model, and of its plan, that apply to a repository too.
constexpr auto kSharedFlags = std::to_array<std::string_view>({"host",
                                                               "port",
                                                               "uds",
                                                               "root-path",
                                                               "shutdown-timeout",
                                                               "enable-log-requests",
                                                               "disable-log-requests",
                                                               "disable-log-stats",
                                                               "api-key",
                                                               "allowed-origins",
                                                               "allowed-methods",
                                                               "allowed-headers",
                                                               "allow-credentials",
                                                               "device",
                                                               "memory-limit",
                                                               "host-memory-limit",
                                                               "gpu-memory-utilization",
                                                               "threads",
                                                               "reserve",
                                                               "idle-release",
                                                               "sleep-after",
                                                               "stall-timeout",
                                                               "max-image-pixels",
                                                               "gpu",
                                                               "json"});

ModelControl parse_control_mode(Text text) {
  if (text == "none") return ModelControl::kNone;
  if (text == "poll") return ModelControl::kPoll;
  if (text == "explicit") return ModelControl::kExplicit;
  fail_input("'{}' is not none, poll or explicit", text);
}

void add_loading_flags(FlagGroup flags, FlagGroup unlisted, RepositoryOptions& repository) {
  const auto add_folder = [&](Text text) { repository.folders.emplace_back(parse_name(text)); };
  flags.each("model-repository", "FOLDER", "Serve its DALI pipelines; may be repeated", add_folder);
  unlisted.each("model-store", "FOLDER", "", add_folder);
  flags.value("model-control-mode", "none|poll|explicit",
              "Load all at start, follow the folder, or load on request (default: none)",
              [&](Text text) { repository.control = parse_control_mode(text); });
  flags.each("load-model", "NAME|*", "In explicit mode, load it at start; may be repeated",
             [&](Text text) { repository.startup_models.push_back(parse_name(text)); });
  flags.seconds("repository-poll-secs", "How often to look, in poll mode", repository.poll_seconds,
                0.01);
  flags.boolean("exit-on-error", "End if a model fails to load at start",
                repository.exits_on_error);
  flags.boolean("strict-readiness", "Be ready only if every model is",
                repository.has_strict_readiness);
  flags.toggle("disable-auto-complete-config", "Do not fill a config's gaps from its pipeline",
               repository.completes_configs, false);
  unlisted.value("strict-model-config", "BOOL", "", [&](Text text) {
    if (parse_switch(text)) repository.completes_configs = false;
  });
  flags.toggle("apply-exif-orientation", "Let decoders.image turn pictures upright",
               repository.pipeline.applies_exif);
}

void add_http_flags(FlagGroup flags, FlagGroup unlisted, ServeOptions& options) {
  ServerOptions& server = options.server;
  flags.boolean("allow-http", "Listen for HTTP", server.serves_http);
  flags.text("http-address", "ADDRESS", "Where (default: --host)", options.ports.http_host);
  flags.count("http-port", "The same as --port", server.port, 0, 65535);
  flags.count("http-thread-count", "Its network threads (default: half the cores, from 2 to 16)",
              server.thread_count, 1, kMostIoThreads);
  flags.size("http-max-input-size",
             fmt::format("Largest request under /v2 (default: {})",
                         format_byte_size(server.kserve.max_body_bytes)),
             server.kserve.max_body_bytes, 1, kLargestInputBytes);
  flags.toggle("compress-replies", "Compress outputs for HTTP clients that accept it, slowly",
               server.kserve.compresses_replies);
  unlisted.value("exit-timeout-secs", "SECONDS", "", [&](Text text) {
    options.shutdown_timeout_seconds = parse_number(text, 0, kMostSeconds);
  });
  unlisted.value("log-verbose", "N", "", [&](Text text) {
    const bool is_on = is_switch_word(text) ? parse_switch(text) : parse_count(text, 0, 100) > 0;
    if (is_on) server.logs_requests = true;
  });
}

void add_grpc_flags(FlagGroup flags, ServeOptions& options) {
  grpc::GrpcOptions& grpc = options.grpc;
  const auto milliseconds = [&](Text name, Text help, std::chrono::milliseconds& target) {
    flags.value(name, "MS", fmt::format("{} (default: {})", help, target.count()),
                [&target](Text text) {
                  target = std::chrono::milliseconds(parse_count(text, 1, INT32_MAX));
                });
  };
  flags.boolean("allow-grpc", "Listen for gRPC", options.ports.allows_grpc);
  flags.text("grpc-address", "ADDRESS", "Where (default: --host)", options.ports.grpc_host);
  flags.count("grpc-port", "Its port (default: 8001, or any with --port 0)",
              options.ports.grpc_port, 0, 65535);
  flags.count("grpc-infer-thread-count", "Its network threads (default: as for HTTP)",
              grpc.thread_count, 1, kMostIoThreads);
  flags.size("grpc-max-input-size",
             fmt::format("Largest message (default: {})", format_byte_size(grpc.max_message_bytes)),
             grpc.max_message_bytes, kKiB, kLargestInputBytes);
  milliseconds("grpc-keepalive-time", "Ping a client that was silent so long", grpc.ping_period);
  milliseconds("grpc-keepalive-timeout", "Drop it unless it answers by then", grpc.ping_timeout);
  milliseconds("grpc-peer-timeout", "How long a client may stall within a message",
               grpc.peer_timeout);
}

void read_metrics_setting(Text text, ServeOptions& options) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) fail_input("'{}' is not SETTING=VALUE", text);
  const std::string name = text.substr(0, equals);
  const std::string value = text.substr(equals + 1);
  if (name == "summary_latencies") {
    options.repository.keeps_summaries = parse_switch(value);
  } else if (name == "counter_latencies") {
    options.triton_metrics.has_latency_counters = parse_switch(value);
  } else if (name == "summary_quantiles") {
    log_warning("--metrics-config {} has no effect: the quantiles are Triton's default ones", name);
  } else if (name == "histogram_latencies") {
    if (!parse_switch(value)) return;
    log_warning("--metrics-config {} has no effect: it is for models that stream replies", name);
  } else {
    fail_input("'{}' is not summary_latencies or counter_latencies", name);
  }
}

void add_metrics_flags(FlagGroup flags, ServeOptions& options) {
  flags.boolean("allow-metrics", "Give Triton's metrics, on a port of their own too",
                options.ports.allows_metrics);
  flags.text("metrics-address", "ADDRESS", "Where (default: as for HTTP)",
             options.ports.metrics_host);
  flags.count("metrics-port", "That port (default: 8002, or any with --port 0)",
              options.ports.metrics_port, 0, 65535);
  flags.boolean("allow-gpu-metrics", "Those of the GPU", options.triton_metrics.has_gpu_metrics);
  flags.boolean("allow-cpu-metrics", "Those of the host", options.triton_metrics.has_cpu_metrics);
  flags.each("metrics-config", "SETTING=VALUE", "summary_latencies or counter_latencies",
             [&](Text text) { read_metrics_setting(text, options); });
}

void check_loading(const RepositoryOptions& repository) {
  const Words& models = repository.startup_models;
  if (!models.empty() && repository.control != ModelControl::kExplicit) {
    fail_input("--load-model needs --model-control-mode explicit");
  }
  if (models.size() > 1 && std::ranges::count(models, "*") > 0) {
    fail_input("--load-model '*' loads every model, so it takes no other --load-model");
  }
}

void choose_endpoints(ServeOptions& options) {
  ServerOptions& server = options.server;
  const PortChoices& ports = options.ports;
  const auto endpoint = [&](bool is_allowed, const std::string& host, std::optional<int> port,
                            int usual_port) -> std::optional<Endpoint> {
    // Whoever chooses a Unix socket does not expect ports to open beside it.
    if (!is_allowed || (!server.unix_socket.empty() && !port)) return std::nullopt;
    return Endpoint{host, port.value_or(server.port == 0 ? 0 : usual_port)};
  };
  options.grpc_endpoint = endpoint(ports.allows_grpc, ports.grpc_host.value_or(server.host),
                                   ports.grpc_port, kUsualGrpcPort);
  server.host = ports.http_host.value_or(server.host);
  server.metrics_endpoint = endpoint(ports.allows_metrics, ports.metrics_host.value_or(server.host),
                                     ports.metrics_port, kUsualMetricsPort);

  if (!server.serves_http && options.has_model()) {
    fail_input("--allow-http is false, but a language model is served only over HTTP");
  }
  if (!server.serves_http && !options.grpc_endpoint) {
    fail_input("nothing would listen for requests: allow --allow-http or --allow-grpc");
  }
}

}  // namespace

void add_repository_flags(FlagSet& flags, ServeOptions& options, bool is_listed) {
  const auto group = [&](const char* heading) {
    return FlagGroup(flags, is_listed ? heading : "", FlagUse::kRepository);
  };
  add_loading_flags(group("Model repository"), group(""), options.repository);
  add_http_flags(group("Its ports"), group(""), options);
  add_grpc_flags(group("Its ports"), options);
  add_metrics_flags(group("Its ports"), options);
  add_tritons_other_flags(group(""));
}

bool has_repository_flag(const Settings& settings) {
  return std::ranges::any_of(settings.flags(), [](const Flag* flag) {
    return flag->name == "model-repository" || flag->name == "model-store";
  });
}

void check_flags_are_of_use(const Settings& settings, bool has_model, std::string_view command) {
  const bool has_repository = has_repository_flag(settings);
  if (!has_model && !has_repository) {
    fail_input(
        "MODEL is required: a hub id or a path, before any flag that takes several values\n"
        "  or give --model-repository, for image pipelines; see `plimsoll {} --help`",
        command);
  }
  Words idle;
  for (const Flag* flag : settings.flags()) {
    const bool is_of_use = flag->use == FlagUse::kRepository
                               ? has_repository
                               : has_model || std::ranges::count(kSharedFlags, flag->name) > 0;
    if (!is_of_use) idle.push_back("--" + flag->name);
  }
  if (idle.empty()) return;
  fail_input("{} {} only for {}, and none is served\n  add {}, or leave {} out",
             fmt::join(idle, ", "), idle.size() == 1 ? "is" : "are",
             has_model ? "a model repository" : "a language model",
             has_model ? "--model-repository FOLDER" : "MODEL", idle.size() == 1 ? "it" : "them");
}

void complete_repository_options(ServeOptions& options) {
  if (!options.has_repository()) return;
  check_loading(options.repository);
  choose_endpoints(options);
  ServerOptions& server = options.server;
  // Tensors are megabytes each, and the kernel copies them on these threads.
  if (!server.thread_count) server.thread_count = std::clamp(usable_core_count() / 2, 2, 16);
  if (!options.grpc.thread_count) options.grpc.thread_count = server.thread_count;
  if (options.ports.allows_metrics) server.triton_metrics = options.triton_metrics;
  options.grpc.api_keys = server.api_keys;
  options.grpc.logs_requests = server.logs_requests;
  options.repository.pipeline.most_image_pixels = options.model.engine.images.most_pixels;
}

}  // namespace plimsoll
