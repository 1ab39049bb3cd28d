#include "cli/triton_verdicts.h"

#include <algorithm>
#include <initializer_list>

#include "base/log.h"

namespace plimsoll {
namespace {

struct TritonFlag {
  const char* name;
  const char* harmless_value = nullptr;  // "true" and "false" stand for all their spellings
};

bool is_harmless(const TritonFlag& flag, Text value) {
  if (flag.harmless_value == nullptr) return false;
  const std::string_view harmless = flag.harmless_value;
  if (harmless == "true" || harmless == "false") return parse_switch(value) == (harmless == "true");
  return value == harmless;
}

// Values are not repeated: some hold credentials.
void add(FlagGroup& flags, Verdict verdict, const char* reason,
         std::initializer_list<TritonFlag> group) {
  for (const TritonFlag& flag : group) {
    flags.words(
        flag.name, ValueShape::kOne, "", "",
        [=](const Words& values) {
          if (std::ranges::all_of(values, [&](Text value) { return is_harmless(flag, value); })) {
            return;
          }
          if (verdict == Verdict::kRefused)
            fail_input("--{} is not supported: {}", flag.name, reason);
          log_warning("--{} has no effect: {}", flag.name, reason);
        },
        true);
  }
}

void add_flags_without_effect(FlagGroup& flags) {
  const auto notice = [&](const char* reason, std::initializer_list<TritonFlag> group) {
    add(flags, Verdict::kNoEffect, reason, group);
  };
  notice("no pool is reserved; memory is taken as it is needed, up to --host-memory-limit",
         {{"pinned-memory-pool-byte-size"}});
  notice("no pool is reserved; memory is taken as it is needed, up to --memory-limit",
         {{"cuda-memory-pool-byte-size"}, {"cuda-virtual-address-size"}});
  notice("--memory-limit bounds loading too", {{"model-load-gpu-limit"}});
  notice("pipelines run in this program, with no backends, and unloading always frees memory",
         {{"backend-config"}, {"backend-directory"}, {"repoagent-directory"}});
  notice("the server's name in its metadata is fixed", {{"id"}});
  notice("PLIMSOLL_LOG sets the lowest level that is logged",
         {{"log-info", "true"}, {"log-warning", "true"}, {"log-error", "true"}});
  notice("the log is plain lines on standard error", {{"log-format", "default"}, {"log-file"}});
  notice("figures are read when /metrics is asked for", {{"metrics-interval-ms"}});
  notice("models load one at a time, with one try",
         {{"model-load-thread-count", "1"}, {"model-load-retry-count", "0"}});
  notice("pipelines run on one GPU, which CUDA_VISIBLE_DEVICES chooses",
         {{"enable-peer-access", "false"}, {"min-supported-compute-capability"}});
  notice("--threads and the memory limit say how much runs at once",
         {{"rate-limit", "off"}, {"rate-limit-resource"}, {"buffer-manager-thread-count", "0"}});
  notice("threads are not pinned; start the server under numactl", {{"host-policy"}});
  notice("replies are not cached",
         {{"cache-config"}, {"cache-directory"}, {"response-cache-byte-size", "0"}});
  notice("requests are not traced; see --enable-log-requests", {{"trace-config"},
                                                                {"trace-file"},
                                                                {"trace-level", "OFF"},
                                                                {"trace-rate"},
                                                                {"trace-count"},
                                                                {"trace-log-frequency"}});
  notice("pipelines read no headers",
         {{"http-header-forward-pattern"}, {"grpc-header-forward-pattern"}});
  notice("no pool of replies is kept",
         {{"grpc-infer-allocation-pool-size"}, {"grpc-max-response-pool-size"}});
  notice("gRPC replies are not compressed", {{"grpc-infer-response-compression-level", "none"}});
  notice("clients may ping as often as they like",
         {{"grpc-keepalive-permit-without-calls", "true"},
          {"grpc-http2-max-pings-without-data", "0"},
          {"grpc-http2-min-recv-ping-interval-without-data", "0"},
          {"grpc-http2-max-ping-strikes", "0"}});
  notice("a connection ends only once it is idle, or its client stops answering",
         {{"grpc-max-connection-age", "0"}, {"grpc-max-connection-age-grace", "0"}});
}

void add_refused_flags(FlagGroup& flags) {
  const auto refuse = [&](const char* reason, std::initializer_list<TritonFlag> group) {
    add(flags, Verdict::kRefused, reason, group);
  };
  refuse("the server speaks no TLS, so put a proxy that ends it in front",
         {{"grpc-use-ssl", "false"},
          {"grpc-use-ssl-mutual", "false"},
          {"grpc-server-cert"},
          {"grpc-server-key"},
          {"grpc-root-cert"}});
  refuse("guard the whole server with --api-key instead",
         {{"http-restricted-api"}, {"grpc-restricted-protocol"}});
  refuse("each server needs ports of its own",
         {{"reuse-http-port", "false"}, {"reuse-grpc-port", "false"}});
  refuse("tensors travel only in requests and replies", {{"allow-client-shm", "false"}});
  refuse("a model's name must be unique among the repositories", {{"model-namespacing", "false"}});
  refuse("a model's config is its config.pbtxt", {{"model-config-name"}});
  refuse("the server speaks only KServe's protocol", {{"allow-sagemaker", "false"},
                                                      {"sagemaker-port"},
                                                      {"sagemaker-safe-port-range"},
                                                      {"sagemaker-thread-count"},
                                                      {"allow-vertex-ai", "false"},
                                                      {"vertex-ai-port"},
                                                      {"vertex-ai-thread-count"},
                                                      {"vertex-ai-default-model"}});
}

}  // namespace

void add_tritons_other_flags(FlagGroup flags) {
  add_flags_without_effect(flags);
  add_refused_flags(flags);
}

}  // namespace plimsoll
