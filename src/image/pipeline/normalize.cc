#include "image/pipeline/normalize.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace plimsoll::dali {
namespace {

using AxisSet = std::array<bool, kAxes>;

class Normalize {
 public:
  Normalize(Call& call, int input, ElementType type)
      : input_(input),
        type_(type),
        epsilon_(call.number("epsilon", 0, {.least = 0})),
        lost_freedoms_(call.number("ddof", 0, {.least = 0})),
        normalization_(call, "stddev", epsilon_),
        dimensions_(call.numbers("axes", {-kAxes, kAxes - 1, 1, kAxes})),
        letters_(call.text("axis_names")) {
    if (call.flag("batch", false)) {
      fail_input("batch=True is not supported, since a result would depend on other requests");
    }
    if (dimensions_ && letters_) fail_input("`axes` and `axis_names` exclude each other");
  }

  Value operator()(const Sample& sample) const {
    Plan& plan = sample.plan;
    Value value = sample.values[input_];
    std::optional<Grid> mean;
    std::optional<Grid> factor;
    if (const auto given = normalization_.mean(sample)) mean = plan.operand_for(value, *given);
    if (const auto given = normalization_.factor(sample)) factor = plan.operand_for(value, *given);
    const AxisSet reduced = reduced_axes(value, mean ? mean : factor);
    if (!mean || !factor) value = plan.settled(value);
    if (!mean) mean = add_statistic(plan, value, reduced, std::nullopt);
    if (!factor) factor = add_statistic(plan, value, reduced, mean);
    normalization_.apply(value, mean, factor);
    value.cast(type_);
    return value;
  }

 private:
  // Those that are named, or else those along which what is given does not vary.
  AxisSet reduced_axes(const Value& value, const std::optional<Grid>& given) const {
    AxisSet reduced{};
    for (const double number : dimensions_.value_or(std::vector<double>{})) {
      const int dimension = static_cast<int>(number) + (number <= -1 ? value.rank() : 0);
      if (dimension < 0 || dimension >= value.rank()) {
        fail_input("`axes` has {}, and the input has {} dimensions", number, value.rank());
      }
      reduced[value.axes[dimension]] = true;
    }
    for (const char letter : letters_.value_or("")) {
      const size_t dimension = value.layout.find(letter);
      if (dimension == std::string::npos) {
        fail_input("`axis_names` has {}, and the input's layout is \"{}\"", letter, value.layout);
      }
      reduced[value.axes[dimension]] = true;
    }
    for (int axis = 0; axis < kAxes && !dimensions_ && !letters_; ++axis) {
      reduced[axis] = !given || given->strides[axis] == 0;
    }
    return reduced;
  }

  Grid add_statistic(Plan& plan, const Value& settled, AxisSet reduced,
                     const std::optional<Grid>& mean) const {
    const Triple extents = settled.pass.extents();
    Triple kept = extents;
    double count = 1;
    for (int axis = 0; axis < kAxes; ++axis) {
      if (reduced[axis]) count *= static_cast<double>(std::exchange(kept[axis], 1));
    }
    Grid result = plan.allocate(ElementType::kFloat64, kept);
    for (int axis = 0; axis < kAxes; ++axis) {
      if (kept[axis] == 1) result.strides[axis] = 0;
    }
    plan.add(Statistic{.source = settled.pass.source,
                       .extents = extents,
                       .mean = mean,
                       .result = result,
                       .result_count = element_count(kept),
                       .divisor = mean ? count - lost_freedoms_ : count,
                       .scale = normalization_.scale(),
                       .epsilon = epsilon_});
    return result;
  }

  int input_;
  ElementType type_;
  double epsilon_;
  double lost_freedoms_;
  Normalization normalization_;
  std::optional<std::vector<double>> dimensions_;
  std::optional<std::string> letters_;
};

}  // namespace

Normalization::Normalization(Call& call, std::string_view deviation_name, double epsilon)
    : scale_(call.number("scale", 1)),
      epsilon_(epsilon),
      mean_(call.parameter("mean", kAnyNumbers)),
      deviation_(call.parameter(deviation_name, kAnyNumbers)) {
  if (deviation_ && deviation_->fixed) {
    const Value& fixed = *deviation_->fixed;
    fixed_factor_ = tensor_at(call.add_constants(factors_for(call.constants_of(fixed))),
                              ElementType::kFloat32, fixed.extents());
  }
  if (scale_ != 1) scale_alone_ = call.add_constants({&scale_, 1});
  if (const double shift = call.number("shift", 0); shift != 0) {
    shift_ = call.add_constants({&shift, 1});
  }
}

std::optional<Value> Normalization::mean(const Sample& sample) const {
  if (!mean_) return std::nullopt;
  sample.numbers(*mean_);  // for its check
  return sample.value(*mean_);
}

std::optional<Value> Normalization::factor(const Sample& sample) const {
  if (!deviation_ || fixed_factor_) return fixed_factor_;
  return tensor_at(sample.plan.keep(factors_for(sample.numbers(*deviation_))),
                   ElementType::kFloat32, sample.value(*deviation_).extents());
}

void Normalization::apply(Value& value, const std::optional<Grid>& mean,
                          const std::optional<Grid>& factor) const {
  const auto add_step = [&](ElementStep::Kind kind, const std::optional<Grid>& operand) {
    if (operand) value.add_step(kind, ElementType::kFloat32, *operand);
  };
  add_step(ElementStep::Kind::kSubtract, mean);
  add_step(ElementStep::Kind::kMultiply, factor ? factor : scale_alone_);
  add_step(ElementStep::Kind::kAdd, shift_);
}

// With no deviation, every element is at the mean.
std::vector<double> Normalization::factors_for(std::span<const double> deviations) const {
  std::vector<double> factors(deviations.size());
  std::ranges::transform(deviations, factors.begin(), [&](double given) {
    const double deviation = epsilon_ > 0 ? std::sqrt(given * given + epsilon_) : given;
    return deviation == 0 ? 0 : scale_ / deviation;
  });
  return factors;
}

Operator make_normalize(Call& call) {
  auto [result, input] = call.like_input();
  const ElementType type = call.type("dtype").value_or(ElementType::kFloat32);
  result.type = type;
  result.apply = Normalize(call, input, type);
  return result;
}

}  // namespace plimsoll::dali
