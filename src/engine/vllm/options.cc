#include "engine/vllm/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <vector>

#include "base/error.h"

namespace plimsoll {
namespace {

using enum Verdict;
using std::string_view;

// A switch is named for the position in which it is honoured.
constexpr VllmOption off(string_view name) {
  return {name, ValueShape::kSwitch, "false"};
}
constexpr VllmOption on(string_view name) {
  return {name, ValueShape::kSwitch, "true"};
}
constexpr VllmOption one(string_view name, string_view honoured = "", string_view tolerated = "") {
  return {name, ValueShape::kOne, honoured, tolerated};
}
constexpr VllmOption list(string_view name) {
  return {name, ValueShape::kList};
}
constexpr VllmOption json(string_view name) {
  return {name, ValueShape::kJson};
}

class Table {
 public:
  void add(Verdict otherwise, string_view reason, std::initializer_list<VllmOption> group) {
    for (VllmOption option : group) {
      option.otherwise = otherwise;
      option.reason = reason;
      options.push_back(option);
    }
  }

  std::vector<VllmOption> options;
};

// To honour an option, take it out of here and declare it in cli/model_flags.cc. docs/vllm.md lists
// them all, which a test checks.

void add_model_options(Table& table) {
  table.add(kRefused, "Plimsoll computes in bfloat16, with float32 sums",
            {one("dtype", "auto|bfloat16", "half|float16|float|float32")});
  table.add(kRefused, "quantization chooses the format, and Plimsoll each tensor's bits",
            {json("quantization-config")});
  table.add(kRefused, "weights are read from safetensors or GGUF, by Plimsoll's own loader",
            {one("load-format", "auto|safetensors|hf|gguf",
                 "fastsafetensors|instanttensor|runai_streamer")});
  table.add(kNoEffect, "weights are read by Plimsoll's own loader",
            {json("model-loader-extra-config"), one("safetensors-load-strategy"),
             one("max-parallel-loading-workers"), list("ignore-patterns"),
             one("pt-load-map-location"), off("allow-deprecated-quantization")});
  table.add(kHarmless, "HF_HUB_DISABLE_PROGRESS_BARS=1 hides the progress bar",
            {on("use-tqdm-on-load")});
  table.add(
      kRefused,
      "the model's config.json or GGUF header is read, and hf-overrides changes its fields",
      {one("config-format", "auto|hf"), one("hf-config-path"), off("disable-sliding-window")});
  table.add(kRefused, "the tokenizer is read from tokenizer.json or the GGUF file",
            {one("tokenizer-mode", "auto|hf", "slow")});
  table.add(kHarmless, "the tokenizer is always loaded", {off("skip-tokenizer-init")});
  table.add(kHarmless, "code that comes with a model is never run",
            {off("trust-remote-code"), one("code-revision")});
  table.add(kRefused, "Plimsoll has its own implementation of each model",
            {one("model-impl", "auto|vllm", "transformers")});
  table.add(kRefused, "models only generate text",
            {one("task", "auto|generate"), one("runner", "auto|generate"),
             one("convert", "auto|none"), json("pooler-config"), json("override-pooler-config"),
             off("enable-prompt-embeds"), off("enable-return-routed-experts"), off("tokens-only")});
  table.add(kRefused, "log-probabilities are the model's own",
            {one("logprobs-mode", "raw_logprobs")});
  table.add(kRefused, "Python plug-ins are not loaded",
            {list("logits-processors"), one("logits-processor-pattern"), one("tool-parser-plugin"),
             one("reasoning-parser-plugin"), one("io-processor-plugin"), one("middleware"),
             one("scheduler-cls"), one("worker-cls", "auto"), one("worker-extension-cls")});
  table.add(kRefused, "there is no LoRA, so merge the adapter into the model",
            {off("enable-lora"), list("lora-modules"), json("default-mm-loras")});
  table.add(kHarmless, "there is no LoRA",
            {one("max-loras"), one("max-lora-rank"), one("max-cpu-loras"), one("lora-dtype"),
             one("lora-extra-vocab-size"), off("fully-sharded-loras")});
  table.add(kRefused, "there is no speculative decoding; without it only the speed changes",
            {json("speculative-config"), one("speculative-model"), one("spec-method"),
             one("spec-model")});
  table.add(kNoEffect, "there is no speculative decoding",
            {one("num-speculative-tokens"), one("spec-tokens")});
  table.add(kRefused, "images are read, and embeddings are neither taken nor returned",
            {off("enable-mm-embeds"), off("mm-encoder-only")});
  table.add(kHarmless, "images are planned for, cached and encoded in Plimsoll's own way",
            {one("mm-processor-cache-type"), off("disable-mm-preprocessor-cache"),
             one("mm-encoder-tp-mode"), one("mm-encoder-attn-backend"), off("skip-mm-profiling"),
             off("disable-chunked-mm-input")});
  table.add(kHarmless, "images always stay where the messages have them",
            {off("interleave-mm-strings")});
  table.add(kHarmless, "video is refused", {one("video-pruning-rate")});
}

void add_memory_options(Table& table) {
  table.add(kNoEffect, "all layers' KV caches have one format, which needs no calibration",
            {off("calculate-kv-scales"), list("kv-cache-dtype-skip-layers")});
  table.add(kRefused, "only weights are moved to host memory, by cpu-offload-gb",
            {one("kv-offloading-size", "0"), one("offload-group-size", "0")});
  table.add(kNoEffect, "only weights are moved to host memory, by cpu-offload-gb",
            {one("swap-space", "0"), one("preemption-mode", "recompute"),
             one("kv-offloading-backend"), one("offload-backend"), list("cpu-offload-params")});
  table.add(kRefused, "the KV cache is not shared with other programs",
            {json("kv-transfer-config"), json("kv-events-config"), json("ec-transfer-config")});
  table.add(kNoEffect, "a block holds 16 tokens", {one("block-size", "16")});
  table.add(kNoEffect, "the KV cache grows on demand, and kv-cache-memory-bytes bounds it",
            {one("num-gpu-blocks-override")});
  table.add(kNoEffect, "Plimsoll lays out its own cache",
            {one("prefix-caching-hash-algo"), off("disable-hybrid-kv-cache-manager"),
             off("kv-sharing-fast-prefill"), off("use-v2-block-manager"),
             one("mamba-cache-dtype", "auto"), one("mamba-ssm-cache-dtype", "auto"),
             one("mamba-cache-mode"), one("mamba-block-size")});
  table.add(kHarmless, "an engine can always sleep", {on("enable-sleep-mode")});
}

void add_execution_options(Table& table) {
  table.add(kRefused, "an engine's ranks are on one machine; plimsoll.ray runs replicas on several",
            {one("data-parallel-rank", "0"), one("data-parallel-start-rank", "0"),
             one("nnodes", "1"), one("node-rank", "0"), off("headless"),
             off("data-parallel-hybrid-lb"), off("data-parallel-external-lb")});
  table.add(kRefused, "a model is divided by tensors, layers and experts, and its context is not",
            {one("decode-context-parallel-size", "1"), one("prefill-context-parallel-size", "1")});
  table.add(kRefused, "the engine starts all of its ranks itself, as processes on this machine",
            {one("distributed-executor-backend", "uni|mp", "ray")});
  table.add(kNoEffect, "the engine starts all of its ranks itself, as processes on this machine",
            {one("data-parallel-size-local"), one("data-parallel-backend", "mp"),
             off("worker-use-ray"), off("ray-workers-use-nsight"), one("data-parallel-address"),
             one("data-parallel-rpc-port"), one("master-addr"), one("master-port")});
  table.add(kNoEffect, "stall-timeout bounds the wait for a rank",
            {one("distributed-timeout-seconds")});
  table.add(kNoEffect, "each expert stays on its rank, and the ranks add up their results",
            {off("enable-eplb"), json("eplb-config"), one("expert-placement-strategy", "linear"),
             off("enable-dbo"), one("all2all-backend")});
  table.add(kHarmless, "GPUs are always joined by NCCL", {on("disable-custom-all-reduce")});
  table.add(kNoEffect, "the scheduler and the server are one process",
            {one("api-server-count", "1"), on("disable-frontend-multiprocessing"),
             one("tokenizer-pool-size", "0"), one("renderer-num-workers")});
  table.add(
      kNoEffect, "Plimsoll chooses its own kernels and graphs",
      {one("attention-backend", "auto"), json("attention-config"), json("compilation-config"),
       one("optimization-level"), one("performance-mode"), json("kernel-config"),
       one("moe-backend", "auto"), one("gdn-prefill-backend"), list("cudagraph-capture-sizes"),
       list("cuda-graph-sizes"), one("max-cudagraph-capture-size"), on("disable-cascade-attn"),
       off("enable-flashinfer-autotune"), json("additional-config")});
  // argparse reads --max-seq-len as this one too.
  table.add(kNoEffect, "graphs serve any length; to bound the context, set max-model-len",
            {one("max-seq-len-to-capture")});
  table.add(kNoEffect,
            "long prompts are always taken in chunks, which max-num-batched-tokens bounds",
            {on("enable-chunked-prefill"), one("long-prefill-token-threshold", "0"),
             one("max-num-partial-prefills"), one("max-long-partial-prefills")});
  table.add(kNoEffect, "each step is prepared while the one before it runs",
            {on("async-scheduling"), one("num-scheduler-steps", "1"),
             one("scheduler-delay-factor", "0")});
  table.add(kNoEffect, "requests run in the order of their arrival",
            {one("scheduling-policy", "fcfs")});
  table.add(kNoEffect, "max-num-queued-reqs and the memory limit bound the queue",
            {one("max-num-queued-tokens")});
}

void add_reply_options(Table& table) {
  table.add(kNoEffect, "tool calls are always parsed, unless a request sets tool_choice to none",
            {on("enable-auto-tool-choice")});
  table.add(kNoEffect, "reasoning is split off unless reasoning-parser is none",
            {on("enable-reasoning")});
  table.add(kRefused, "tools are the client's to run", {one("tool-server")});
  table.add(kRefused, "reasoning lies between <think> and </think>, and no format binds it",
            {json("reasoning-config"), off("guided-decoding-enable-in-reasoning")});
  table.add(
      kRefused, "replies are constrained by XGrammar, to the schema as it is written",
      {one("guided-decoding-backend", "auto|xgrammar", "guidance|outlines|lm-format-enforcer"),
       off("guided-decoding-disable-additional-properties")});
  table.add(kHarmless, "XGrammar is the only back end", {on("guided-decoding-disable-fallback")});
  table.add(kRefused, "without an image, a message's text parts reach the template as one string",
            {one("chat-template-content-format", "auto|string", "openai")});
  table.add(kHarmless, "usage always has prompt_tokens_details",
            {on("enable-prompt-tokens-details")});
  table.add(kNoEffect, "text is sent as soon as it is made", {one("stream-interval", "1")});
}

void add_server_options(Table& table) {
  table.add(kRefused, "the server speaks plain HTTP, so put a proxy that ends TLS in front of it",
            {one("ssl-keyfile"), one("ssl-certfile"), one("ssl-ca-certs"),
             one("ssl-cert-reqs", "0"), one("ssl-ciphers"), off("enable-ssl-refresh")});
  table.add(kRefused, "a language model is served only over HTTP", {off("grpc")});
  table.add(kNoEffect, "the server has its own limits on headers, and max-body-size for bodies",
            {one("h11-max-incomplete-event-size"), one("h11-max-header-count")});
  table.add(kHarmless, "every reply has X-Request-Id", {on("enable-request-id-headers")});
  table.add(kNoEffect, "the server has no such route",
            {on("disable-fastapi-docs"), off("enable-offline-docs"),
             off("enable-tokenizer-info-endpoint")});
  table.add(kNoEffect, "PLIMSOLL_LOG and enable-log-requests say what is logged",
            {one("uvicorn-log-level"), one("log-level"), one("log-config-file"),
             json("logging-config"), on("disable-uvicorn-access-log"),
             one("disable-access-log-for-endpoints"), off("log-error-stack"),
             off("aggregate-engine-logging"), off("enable-logging-iteration-details")});
  table.add(kNoEffect, "prompts and replies are never logged",
            {one("max-log-len", "0"), off("enable-log-outputs"), off("enable-log-deltas")});
  table.add(kNoEffect, "/metrics has one fixed set of figures",
            {off("enable-server-load-tracking"), one("show-hidden-metrics-for-version"),
             off("kv-cache-metrics"), one("kv-cache-metrics-sample"), off("cudagraph-metrics"),
             off("enable-mfu-metrics")});
  table.add(kRefused, "no traces are sent", {one("otlp-traces-endpoint")});
  table.add(kNoEffect, "no traces are taken",
            {list("collect-detailed-traces"), json("profiler-config")});
}

std::optional<double> as_number(string_view text) {
  double number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, status] = std::from_chars(text.data(), end, number);
  return status == std::errc() && rest == end ? std::optional(number) : std::nullopt;
}

bool is_among(string_view value, string_view choices) {
  const std::optional<double> number = as_number(value);
  while (!choices.empty()) {
    const string_view choice = choices.substr(0, choices.find('|'));
    if (choice == value || (number && number == as_number(choice))) return true;
    choices.remove_prefix(std::min(choice.size() + 1, choices.size()));
  }
  return false;
}

}  // namespace

Verdict VllmOption::judge(string_view value) const {
  const bool is_unset = value.empty() || is_among(value, "None|null|{}|[]");
  if (is_unset || is_among(value, honoured_values)) return kHonoured;
  return is_among(value, tolerated_values) ? kNoEffect : otherwise;
}

std::span<const VllmOption> vllm_options() {
  static const std::vector<VllmOption> options = [] {
    Table table;
    add_model_options(table);
    add_memory_options(table);
    add_execution_options(table);
    add_reply_options(table);
    add_server_options(table);
    return table.options;
  }();
  return options;
}

string_view option_of_structured_outputs_key(string_view key) {
  constexpr std::array<std::pair<string_view, string_view>, 7> kOptions = {{
      {"backend", "guided-decoding-backend"},
      {"disable_additional_properties", "guided-decoding-disable-additional-properties"},
      {"disable_any_whitespace", "guided-decoding-disable-any-whitespace"},
      {"disable_fallback", "guided-decoding-disable-fallback"},
      {"enable_in_reasoning", "guided-decoding-enable-in-reasoning"},
      {"reasoning_parser", "reasoning-parser"},
      {"reasoning_parser_plugin", "reasoning-parser-plugin"},
  }};
  std::string known;
  for (const auto& [name, option] : kOptions) {
    if (name == key) return option;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
  }
  fail_input("'{}' is not one of its keys: {}", key, known);
}

}  // namespace plimsoll
