#include "python/settings.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "engine/vllm/environment.h"
#include "engine/vllm/options.h"

namespace plimsoll {
namespace {

// Leaves the default where the setting is None.
template <typename T>
void read_setting(const nb::dict& settings, const char* name, T& target) {
  const nb::object value = settings[name];
  if (!value.is_none() && !nb::try_cast(value, target)) {
    fail_input("{} cannot be {}: its type or its size is wrong", name, nb::repr(value).c_str());
  }
}

std::string read_text(const nb::dict& settings, const char* name) {
  std::string text;
  read_setting(settings, name, text);
  return text;
}

std::optional<Config> read_config(const nb::dict& settings, const char* name) {
  std::optional<std::string> json;
  read_setting(settings, name, json);
  return json ? std::optional(Config::parse(*json, name)) : std::nullopt;
}

void read_image_settings(const nb::dict& settings, EngineOptions& options) {
  const auto read_object = [&](const char* name, const auto& read) {
    const std::string text = read_text(settings, name);
    return read(parse_json(text.empty() ? "{}" : text, name), name);
  };
  ImageSettings& images = options.images;
  options.fit.images = read_object("mm_processor_kwargs", read_mm_processor_kwargs);
  images.most_images = read_object("limit_mm_per_prompt", read_limit_mm_per_prompt);
  images.background =
      read_object("media_io_kwargs", read_media_io_kwargs).value_or(images.background);
  images.refuses_overflow = parse_image_overflow(read_text(settings, "image_overflow"));
  read_setting(settings, "language_model_only", images.is_text_only);
  read_setting(settings, "mm_processor_cache_bytes", options.fit.named_images_bytes);
  read_setting(settings, "max_image_pixels", images.most_pixels);

  MediaPolicy& sources = images.sources;
  int64_t timeout_milliseconds = sources.fetch_timeout.count();
  read_setting(settings, "image_fetch_milliseconds", timeout_milliseconds);
  sources.fetch_timeout = std::chrono::milliseconds(timeout_milliseconds);
  sources.allowed_local_path = read_text(settings, "allowed_local_media_path");
  read_setting(settings, "allowed_media_domains", sources.allowed_domains);
  read_setting(settings, "allow_private_media_addresses", sources.allow_private_addresses);
  read_setting(settings, "max_image_file_size", sources.max_file_bytes);
}

std::vector<std::string_view> vllm_option_names() {
  std::vector<std::string_view> names;
  for (const VllmOption& option : vllm_options()) names.push_back(option.name);
  return names;
}

std::pair<std::string_view, std::string_view> judge_vllm_option(std::string_view name,
                                                                std::string_view value) {
  constexpr std::array<std::string_view, 4> kVerdicts = {"honoured", "harmless", "no effect",
                                                         "refused"};
  const auto option = std::ranges::find(vllm_options(), name, &VllmOption::name);
  if (option == vllm_options().end()) fail_input("{} is not an option of vLLM's", name);
  return {kVerdicts[static_cast<size_t>(option->judge(value))], option->reason};
}

}  // namespace

RuntimeOptions runtime_options_from(const nb::dict& settings) {
  RuntimeOptions options;
  const std::string device = read_text(settings, "device");
  if (device == "cpu") options.device = DeviceChoice::kCpu;
  if (device == "cuda") options.device = DeviceChoice::kCuda;
  read_setting(settings, "memory_limit", options.memory_limit_bytes);
  read_setting(settings, "host_memory_limit", options.host_memory_limit_bytes);
  read_setting(settings, "gpu_memory_utilization", options.gpu_memory_utilization);
  read_setting(settings, "threads", options.cpu_threads);
  read_setting(settings, "device_ids", options.gpu_indices);
  return options;
}

EngineOptions engine_options_from(const nb::dict& settings) {
  EngineOptions options;
  std::optional<std::string> download_dir;
  read_setting(settings, "download_dir", download_dir);
  options.source.download_dir = download_dir;
  read_setting(settings, "model", options.model);
  read_setting(settings, "revision", options.source.revision);
  read_setting(settings, "hf_token", options.source.token);
  options.source.config_overrides = read_config(settings, "hf_overrides");
  read_setting(settings, "tokenizer", options.tokenizer);
  read_setting(settings, "tokenizer_revision", options.tokenizer_revision);
  read_setting(settings, "generation_config", options.generation.source);
  options.generation.overrides = read_config(settings, "override_generation_config");
  read_setting(settings, "default_chat_template_kwargs", options.default_chat_template_kwargs);
  read_setting(settings, "kv_cache_memory_bytes", options.fit.kv_cache_limit_bytes);
  read_setting(settings, "tensor_parallel_size", options.fit.split.tensor_ranks);
  read_setting(settings, "pipeline_parallel_size", options.fit.split.stages);
  read_setting(settings, "data_parallel_size", options.fit.split.replicas);
  read_setting(settings, "enable_expert_parallel", options.fit.split.spreads_experts);
  read_setting(settings, "fit", options.fit.adapt);
  read_setting(settings, "max_model_len", options.fit.max_model_len);
  read_setting(settings, "max_num_batched_tokens", options.fit.max_num_batched_tokens);
  read_setting(settings, "max_num_seqs", options.fit.max_num_seqs);
  options.fit.quantization = parse_quantization(read_text(settings, "quantization"));
  options.fit.has_fp8_activations = parse_activation_dtype(read_text(settings, "activation_dtype"));
  options.fit.kv_cache_format = parse_kv_cache_dtype(read_text(settings, "kv_cache_dtype"));
  read_setting(settings, "cpu_offload_bytes", options.fit.host_layer_bytes);
  read_setting(settings, "kv_slab_size", options.fit.kv_slab_bytes);
  read_setting(settings, "enforce_eager", options.fit.enforce_eager);
  read_setting(settings, "chat_template", options.chat_template);
  read_setting(settings, "trust_special_tokens", options.trust_special_tokens);
  read_setting(settings, "enable_prefix_caching", options.enable_prefix_caching);
  read_setting(settings, "reserve", options.reserve);
  read_setting(settings, "idle_release", options.idle_release_seconds);
  read_setting(settings, "sleep_after", options.sleep_after_seconds);
  read_setting(settings, "stall_timeout", options.stall_seconds);
  read_setting(settings, "memory_wait", options.memory_wait_seconds);
  read_setting(settings, "max_num_queued_reqs", options.max_queued_sequences);
  read_setting(settings, "seed", options.seed);
  read_image_settings(settings, options);
  return options;
}

void bind_vllm_options(nb::module_& module) {
  module.def("vllm_option_names", &vllm_option_names);
  module.def("judge_vllm_option", &judge_vllm_option);
  module.def("option_of_structured_outputs_key", &option_of_structured_outputs_key);
  module.def("judge_vllm_environment", &judge_vllm_environment);
}

}  // namespace plimsoll
