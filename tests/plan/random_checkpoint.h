#pragma once

#include <fmt/core.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "base/bf16.h"
#include "models/model_spec.h"
#include "support/temp_folder.h"

namespace plimsoll {

// Returns the random weights, which start with the token table.
inline std::vector<Bf16> write_checkpoint(
    const ModelSpec& model, const TempFolder& folder,
    const std::function<float(const TensorSource&, int column)>& scale = {}) {
  std::mt19937 random(1);
  std::normal_distribution<float> weight(0, 0.2F);
  std::vector<Bf16> values;
  std::string header;
  for (const TensorSpec& tensor : model.tensors) {
    for (const TensorSource& source : tensor.sources) {
      const size_t first = values.size();
      for (int at = 0; at < source.rows * tensor.columns; ++at) {
        values.push_back(
            to_bf16(weight(random) * (scale ? scale(source, at % tensor.columns) : 1)));
      }
      header +=
          fmt::format(R"({}"{}":{{"dtype":"BF16","shape":[{}{}],"data_offsets":[{},{}]}})",
                      header.empty() ? "{" : ",", source.name, source.rows,
                      tensor.use == TensorUse::kVector ? "" : fmt::format(",{}", tensor.columns),
                      first * sizeof(Bf16), values.size() * sizeof(Bf16));
    }
  }
  header += "}";
  const uint64_t header_bytes = header.size();
  std::string file(reinterpret_cast<const char*>(&header_bytes), sizeof(header_bytes));
  file.append(header).append(reinterpret_cast<const char*>(values.data()),
                             values.size() * sizeof(Bf16));
  folder.write("model.safetensors", file);
  return values;
}

}  // namespace plimsoll
