#pragma once

#include <optional>
#include <string>

#include "models/blocks.h"

namespace plimsoll {

struct ExpertSettings {
  Routing routing;
  int width = 0;
  bool has_choice_biases = false;
  int shared_width = 0;  // of an expert that every token takes; 0 for none
};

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
