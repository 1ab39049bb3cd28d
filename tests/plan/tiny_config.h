#pragma once

#include <fmt/core.h>

#include <string_view>

#include "checkpoint/config.h"

namespace plimsoll {

// `fields` is JSON without its braces, and overrides the defaults.
inline Config tiny_config(std::string_view fields = R"("rope_theta": 10000)") {
  return Config::parse(fmt::format(R"({{"model_type": "llama", "vocab_size": 96, "hidden_size": 128,
                      "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 2,
                      "num_key_value_heads": 1, "max_position_embeddings": 16384, {}}})",
                                   fields),
                       "config.json");
}

}  // namespace plimsoll
