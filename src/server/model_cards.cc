#include "server/model_cards.h"

#include <fmt/ranges.h>

#include "server/common/json_text.h"

namespace plimsoll {
namespace {

template <typename Item, typename ToJson>
std::string json_array(std::span<const Item> items, ToJson to_json) {
  std::string text = "[";
  for (size_t at = 0; at < items.size(); ++at) {
    append_separator(at, text);
    text += to_json(items[at]);
  }
  return text + "]";
}

}  // namespace

std::string models_json(std::span<const NamedModel> models, int64_t created) {
  std::vector<std::string> cards;
  for (const NamedModel& model : models) {
    if (model.engine == nullptr) continue;
    for (const std::string& name : model.names)
      cards.push_back(model_json(name, model.engine->plan(), created));
  }
  return fmt::format(R"({{"object":"list","data":[{}]}})", fmt::join(cards, ","));
}

std::string model_json(const std::string& name, const Plan& plan, int64_t created) {
  return fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"plimsoll","root":{},)"
                     R"("parent":null,"max_model_len":{},"quantization":{},"kv_cache_dtype":{},)"
                     R"("activation_dtype":{},"decisions":{}}})",
                     json_string(name), created, json_string(plan.model), plan.max_model_len,
                     plan.quantization ? json_string(*plan.quantization) : "null",
                     json_string(plan.kv_cache_dtype), json_string(plan.activation_dtype),
                     json_array(std::span(plan.decisions), json_string));
}

}  // namespace plimsoll
