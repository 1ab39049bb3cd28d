#pragma once

#include <memory>

#include "checkpoint/config.h"
#include "models/model.h"

namespace plimsoll {

std::unique_ptr<Model> make_glm45(const Config& config);
std::unique_ptr<Model> make_glm45v(const Config& config);
std::unique_ptr<Model> make_llama(const Config& config);
std::unique_ptr<Model> make_mistral(const Config& config);
std::unique_ptr<Model> make_qwen2(const Config& config);
std::unique_ptr<Model> make_qwen3(const Config& config);
std::unique_ptr<Model> make_qwen3_moe(const Config& config);
std::unique_ptr<Model> make_qwen35(const Config& config);
std::unique_ptr<Model> make_qwen25_vl(const Config& config);
std::unique_ptr<Model> make_qwen3_vl(const Config& config);
std::unique_ptr<Model> make_smolvlm(const Config& config);

}  // namespace plimsoll
