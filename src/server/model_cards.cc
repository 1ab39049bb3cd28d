#include "server/model_cards.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "server/common/api_error.h"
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

std::string models_json(std::span<const std::string> names, const Plan& plan, int64_t created) {
  const auto card = [&](const std::string& name) { return model_json(names, name, plan, created); };
  return fmt::format(R"({{"object":"list","data":{}}})", json_array(names, card));
}

std::string model_json(std::span<const std::string> names, const std::string& name,
                       const Plan& plan, int64_t created) {
  if (std::ranges::count(names, name) == 0) {
    throw ApiError(404,
                   fmt::format("The model `{:.200}` does not exist; this server has: {}", name,
                               fmt::join(names, ", ")),
                   "model");
  }
  return fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"plimsoll","root":{},)"
                     R"("parent":null,"max_model_len":{},"quantization":{},"kv_cache_dtype":{},)"
                     R"("activation_dtype":{},"decisions":{}}})",
                     json_string(name), created, json_string(plan.model), plan.max_model_len,
                     plan.quantization ? json_string(*plan.quantization) : "null",
                     json_string(plan.kv_cache_dtype), json_string(plan.activation_dtype),
                     json_array(std::span(plan.decisions), json_string));
}

}  // namespace plimsoll
