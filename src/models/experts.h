#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "models/blocks.h"

namespace plimsoll {

struct ExpertSettings {
  Routing routing;
  int width = 0;
  bool has_choice_biases = false;
  int shared_width = 0;  // of an expert that every token takes; 0 for none
};

// The number of experts, how many a token takes, and their width. Refuses what kernels cannot run.
ExpertSettings read_experts(const Config& config, std::string_view count_key);

// A router and its experts, which stand where a GatedMlp would.
class Experts {
 public:
  Experts(ModelSpec& spec, const std::string& prefix, const ExpertSettings& settings);

  void run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const;

 private:
  Routing routing_;
  TensorId router_;
  TensorId choice_biases_;
  TensorId gate_up_;
  TensorId down_;
  std::optional<GatedMlp> shared_;
};

}  // namespace plimsoll
