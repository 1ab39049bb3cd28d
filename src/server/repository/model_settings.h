#pragma once

#include <memory>

#include "engine/pipelines/batching.h"
#include "server/repository/signature.h"

namespace plimsoll {

class ConfigFile;

// A year: as good as for ever, and safe to add to a clock's reading.
inline constexpr int64_t kLongestWaitUs = int64_t{365} * 24 * 3600 * 1'000'000;

struct ModelSettings {
  std::shared_ptr<const inference::ModelConfig> config;  // completed
  Signature signature;
  Batching batching;
  bool allows_timeout_override = false;
};

// Fills the config's gaps from the pipeline, if `completes` allows that, and checks that the two
// agree. `uses_gpu` is only written into the config.
ModelSettings settle_model(const ConfigFile& file, const std::string& model_name,
                           const Pipeline& pipeline, bool completes, bool uses_gpu);

}  // namespace plimsoll
