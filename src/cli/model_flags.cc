#include "cli/model_flags.h"

#include "base/byte_size.h"
#include "base/log.h"
#include "cli/flags/flag_group.h"
#include "cli/image_flags.h"

namespace plimsoll {
namespace {

constexpr int kLargestLimitGibibytes = 1024 * 1024;
constexpr int64_t kLargestLimitBytes = kLargestLimitGibibytes * kGiB;
constexpr int kMostRanks = 256;

DeviceChoice parse_device(Text text) {
  if (text == "auto") return DeviceChoice::kAuto;
  if (text == "cpu") return DeviceChoice::kCpu;
  if (text == "cuda") return DeviceChoice::kCuda;
  fail_input("'{}' is not auto, cpu or cuda (--device-ids chooses among GPUs)", text);
}

// "0,1", or "[0,1]" as a list in a config file arrives.
std::vector<int> parse_device_ids(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<int> indices;
  while (true) {
    const size_t comma = text.find(',');
    std::string_view id = text.substr(0, comma);
    while (id.starts_with(' ')) id.remove_prefix(1);
    if (id.starts_with("GPU-") || id.starts_with("MIG-")) {
      fail_input("'{}' is not a number; CUDA_VISIBLE_DEVICES chooses a GPU by its UUID", id);
    }
    indices.push_back(parse_count(id, 0, kMostRanks - 1));
    if (comma == std::string_view::npos) return indices;
    text.remove_prefix(comma + 1);
  }
}

void add_split_flags(FlagSet& command, RuntimeOptions& runtime, Split& split) {
  FlagGroup flags(command, "Several GPUs");
  flags.count("tensor-parallel-size", "Ranks that divide each layer (default: 1)",
              split.tensor_ranks, 1, kMostRanks);
  flags.count("pipeline-parallel-size", "Stages that divide the stack of layers (default: 1)",
              split.stages, 1, kMostRanks);
  flags.count("data-parallel-size", "Replicas of the model behind one endpoint (default: 1)",
              split.replicas, 1, kMostRanks);
  flags.toggle("enable-expert-parallel", "Give each rank whole experts, not a part of each",
               split.spreads_experts);
  flags.value("device-ids", "LIST", "Each rank's GPU, such as 2,3 or 0,0 (default: from 0 up)",
              [&](Text text) { runtime.gpu_indices = parse_device_ids(text); });
}

void add_memory_flags(FlagSet& command, RuntimeOptions& runtime, EngineOptions& engine) {
  FlagGroup flags(command, "Device and memory");
  flags.value("device", "auto|cpu|cuda", "Where to compute (default: a GPU if there is one)",
              [&](Text text) { runtime.device = parse_device(text); });
  flags.size("memory-limit", "Most memory on that device, such as 17GiB (default: what is free)",
             runtime.memory_limit_bytes, kMiB, kLargestLimitBytes);
  flags.size("host-memory-limit", "Most resident memory beside a GPU (default: what is free)",
             runtime.host_memory_limit_bytes, kMiB, kLargestLimitBytes);
  flags.value("gpu-memory-utilization", "SHARE",
              "A limit as a share of the GPU's memory, such as 0.5 or 50%",
              [&](Text text) { runtime.gpu_memory_utilization = parse_share(text); });
  flags.count("threads", "Threads that compute on the CPU (default: the usable cores)",
              runtime.cpu_threads, 1, 1024);
  flags.toggle("reserve", "Take the planned peak at the start, and keep it", engine.reserve);
  flags.seconds("idle-release", "Give caches and scratch back after this long without work",
                engine.idle_release_seconds, 0);
  flags.value("sleep-after", "SECONDS",
              "Give everything back after this long without work (default: never)",
              [&](Text text) { engine.sleep_after_seconds = parse_number(text, 0, kMostSeconds); });
  flags.seconds("memory-wait", "How long to wait for memory that another process holds",
                engine.memory_wait_seconds, 0);
}

void add_fit_flags(FlagSet& command, FitOptions& fit) {
  FlagGroup flags(command, "Fitting");
  flags.value("fit", "auto|off", "Adapt a model that is too large, or refuse it (default: auto)",
              [&](Text text) {
                if (text != "auto" && text != "off") fail_input("'{}' is not auto or off", text);
                fit.adapt = text == "auto";
              });
  flags.value("max-model-len", "TOKENS", "Longest prompt plus answer, such as 8K (default: auto)",
              [&](Text text) {
                if (text == "auto" || text == "-1") return;
                fit.max_model_len = parse_token_count(text, 1, kMostTokens);
              });
  flags.tokens("max-num-batched-tokens", "Most tokens in one step", fit.max_num_batched_tokens);
  flags.count("max-num-seqs", "Most sequences in one step", fit.max_num_seqs, 1, kMostSequences);
  flags.value("quantization", "int8|int4|fp8|none",
              "Quantise the weights as they load, or never (default: only to fit)",
              [&](Text text) { fit.quantization = parse_quantization(text); });
  flags.value("activation-dtype", "bfloat16|fp8",
              "fp8 is faster on Hopper, and needs FP8 weights (default: bfloat16)",
              [&](Text text) { fit.has_fp8_activations = parse_activation_dtype(text); });
  flags.value("kv-cache-dtype", "auto|bfloat16|fp8",
              "The KV cache's format (default: fp8 only to fit)",
              [&](Text text) { fit.kv_cache_format = parse_kv_cache_dtype(text); });
  flags.value(
      "cpu-offload-gb", "GIB", "Keep so much of the layers on the host (default: only to fit)",
      [&](Text text) { fit.host_layer_bytes = parse_gibibytes(text, kLargestLimitGibibytes); });
  flags.value("kv-cache-memory-bytes", "SIZE",
              "Most memory for the KV cache (default: what is left)", [&](Text text) {
                fit.kv_cache_limit_bytes =
                    parse_size(with_vllms_unit(text), 64 * kKiB, kLargestLimitBytes);
              });
  flags.size("kv-slab-size", "The KV cache grows and shrinks in pieces of this size",
             fit.kv_slab_bytes, 64 * kKiB, 16 * kGiB);
  flags.toggle("enforce-eager", "Use no CUDA graphs", fit.enforce_eager);
}

void add_source_flags(FlagSet& command, EngineOptions& engine) {
  ModelSourceOptions& source = engine.source;
  const auto override_config = [&source](Text json, const char* flag) {
    const Config added = Config::parse(json, flag);
    source.config_overrides =
        source.config_overrides ? source.config_overrides->overridden_by(added) : added;
  };
  FlagGroup flags(command, "The model's files");
  flags.text("revision", "NAME", "A branch, tag or commit on the hub (default: main)",
             source.revision);
  flags.text("download-dir", "FOLDER", "Use this in place of the standard hub cache",
             source.download_dir);
  flags.words("hf-token", ValueShape::kOptional, "[TOKEN]",
              "The hub's access token (default: HF_TOKEN)", [&](const Words& values) {
                if (!values.empty()) source.token = values[0];
              });
  flags.text("tokenizer", "MODEL", "Take the tokenizer and the chat template from here",
             engine.tokenizer);
  flags.text("tokenizer-revision", "NAME", "The tokenizer's branch, tag or commit",
             engine.tokenizer_revision);
  flags.value("hf-overrides", "JSON", "Fields that replace those of config.json",
              [=](Text text) { override_config(text, "--hf-overrides"); });
  flags.value("rope-scaling", "JSON", "Replaces that field of config.json", [=](Text text) {
    override_config(fmt::format(R"({{"rope_scaling":{}}})", parse_json_object(text)),
                    "--rope-scaling");
  });
  flags.value("rope-theta", "NUMBER", "Replaces that field of config.json", [=](Text text) {
    override_config(fmt::format(R"({{"rope_theta":{}}})", parse_number(text, 1, 1e15)),
                    "--rope-theta");
  });
}

void add_text_flags(FlagSet& command, EngineOptions& engine) {
  FlagGroup flags(command, "Prompts and sampling");
  flags.value("chat-template", "FILE|TEXT", "A Jinja template that replaces the model's",
              [&](Text text) { engine.chat_template = parse_chat_template(text); });
  flags.value("default-chat-template-kwargs", "JSON",
              "Template variables, under those of a request",
              [&](Text text) { engine.default_chat_template_kwargs = parse_json_object(text); });
  flags.toggle("trust-special-tokens", "Obey special tokens that are typed inside messages",
               engine.trust_special_tokens);
  flags.text("generation-config", "auto|vllm|FOLDER",
             "Sampling defaults: the model's, neutral ones, or a folder's",
             engine.generation.source);
  flags.value("override-generation-config", "JSON", "Fields that replace those defaults",
              [&](Text text) {
                engine.generation.overrides = Config::parse(text, "--override-generation-config");
              });
  flags.value("seed", "N", "Seeds the requests that bring no seed",
              [&](Text text) { engine.seed = parse_seed(text); });
}

void add_engine_flags(FlagSet& command, EngineOptions& engine) {
  FlagGroup flags(command, "Engine");
  flags.toggle("enable-prefix-caching", "Share the KV cache of equal prefixes (default: on)",
               engine.enable_prefix_caching);
  flags.count("max-num-queued-reqs",
              fmt::format("Most sequences waiting or running; more get 429 (default: {})",
                          engine.max_queued_sequences),
              engine.max_queued_sequences, 1, kMostSequences);
  flags.seconds("stall-timeout",
                "A longer stall makes /health fail, and ends a hung rank's replica",
                engine.stall_seconds, 0.001);
}

// Lists and JSON are not repeated: they can be long, or hold credentials.
std::string as_typed(const VllmOption& option, Text value) {
  if (option.shape == ValueShape::kOne) return fmt::format("--{} {}", option.name, value);
  const bool is_negated = option.shape == ValueShape::kSwitch && !parse_switch(value);
  return fmt::format("--{}{}", is_negated ? "no-" : "", option.name);
}

void judge(const VllmOption& option, Text value) {
  const Verdict verdict = option.judge(value);
  if (verdict == Verdict::kHonoured) return;
  const std::string typed = as_typed(option, value);
  if (verdict == Verdict::kRefused) fail_input("{} is not supported: {}", typed, option.reason);
  log_warning("{} has no effect: {}", typed, option.reason);
}

void add_vllms_other_flags(FlagSet& command) {
  FlagGroup unlisted(command, "");
  for (const VllmOption& option : vllm_options()) {
    unlisted.words(std::string(option.name), option.shape, "", "",
                   [&option](const Words& values) { judge(option, values[0]); });
  }
}

}  // namespace

void add_model_flags(FlagSet& flags, ModelOptions& options) {
  add_memory_flags(flags, options.runtime, options.engine);
  add_split_flags(flags, options.runtime, options.engine.fit.split);
  add_fit_flags(flags, options.engine.fit);
  add_source_flags(flags, options.engine);
  add_text_flags(flags, options.engine);
  add_image_flags(flags, options.engine);
  add_engine_flags(flags, options.engine);
  add_vllms_other_flags(flags);
}

}  // namespace plimsoll
