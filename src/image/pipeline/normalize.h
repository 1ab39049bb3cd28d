#pragma once

#include "image/pipeline/operator.h"

namespace plimsoll::dali {

// The arithmetic that normalize and crop_mirror_normalize share: (x - mean) * factor + shift.
class Normalization {
 public:
  Normalization(Call& call, std::string_view deviation_name, double epsilon);

  double scale() const { return scale_; }

  // Each is none if its argument is not given.
  std::optional<Value> mean(const Sample& sample) const;
  std::optional<Value> factor(const Sample& sample) const;

  void apply(Value& value, const std::optional<Grid>& mean,
             const std::optional<Grid>& factor) const;

 private:
  std::vector<double> factors_for(std::span<const double> deviations) const;

  double scale_;
  double epsilon_;
  std::optional<Parameter> mean_;
  std::optional<Parameter> deviation_;
  std::optional<Value> fixed_factor_;
  std::optional<Grid> scale_alone_;
  std::optional<Grid> shift_;
};

}  // namespace plimsoll::dali
