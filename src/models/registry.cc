#include <algorithm>
#include <array>

#include "base/error.h"
#include "checkpoint/gguf/model_config.h"
#include "models/families.h"
#include "models/published.h"

namespace plimsoll {
namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  std::unique_ptr<Model> (*make)(const Config&);
};

constexpr auto kFamilies = std::to_array<Family>({
    {"LlamaForCausalLM", "llama", make_llama},
    {"MistralForCausalLM", "mistral", make_mistral},
    {"Qwen2ForCausalLM", "qwen2", make_qwen2},
    {"Qwen3ForCausalLM", "qwen3", make_qwen3},
    {"Qwen3MoeForCausalLM", "qwen3_moe", make_qwen3_moe},
    {"Qwen3_5ForConditionalGeneration", "qwen3_5", make_qwen35},
    {"Qwen3_5ForCausalLM", "qwen3_5_text", make_qwen35},
    {"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", make_qwen25_vl},
    {"Qwen3VLForConditionalGeneration", "qwen3_vl", make_qwen3_vl},
    {"Glm4MoeForCausalLM", "glm4_moe", make_glm45},
    {"Glm4vMoeForConditionalGeneration", "glm4v_moe", make_glm45v},
    {"Idefics3ForConditionalGeneration", "idefics3", make_smolvlm},
    {"SmolVLMForConditionalGeneration", "smolvlm", make_smolvlm},
});

std::unique_ptr<Model> make_unquantised(const Config& config) {
  // The architecture decides where there is one: a reward model shares its base's model_type.
  const auto architectures = config.get_or<std::vector<std::string>>("architectures", {});
  const bool by_architecture = !architectures.empty();
  const std::string name =
      by_architecture ? architectures.front() : config.get<std::string>("model_type");
  std::string supported;
  for (const Family& family : kFamilies) {
    const std::string_view family_name = by_architecture ? family.architecture : family.model_type;
    if (family_name == name) return family.make(config);
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family_name);
  }
  config.reject(by_architecture ? "architectures" : "model_type",
                fmt::format("is '{}', which Plimsoll cannot run\n  it runs: {}", name, supported));
}

}  // namespace

std::unique_ptr<Model> make_model(const Config& config) {
  std::optional<Quantisation> quantisation = read_quantisation(config);
  std::unique_ptr<Model> model = make_unquantised(config);
  const auto notice = config.find<std::string>(gguf::kNoticeKey);
  if (!quantisation && !notice) return model;
  ModelSpec spec = model->spec();
  if (notice) spec.notice = *notice;
  if (quantisation) adopt_quantisation(spec, std::move(*quantisation));
  return with_spec(std::move(model), std::move(spec));
}

}  // namespace plimsoll
