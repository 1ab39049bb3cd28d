#include "device/product.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace plimsoll {
namespace {

// Near the inputs' mean square, so that leaving it out shows.
constexpr float kEpsilon = 0.125F;

// A sum that a device may round to bf16 before it goes on.
Expected rounded(Expected sum) {
  return {sum.value, sum.tolerance + kBf16Error * (std::fabs(sum.value) + sum.tolerance)};
}

Expected gated(Expected gate, Expected up) {
  const double silu = gate.value / (1 + std::exp(-gate.value));
  // The slope of silu is under 1.1.
  const double silu_tolerance = 1.1 * gate.tolerance + kBf16Error * std::fabs(silu);
  return {silu * up.value,
          silu_tolerance * (std::fabs(up.value) + up.tolerance) + std::fabs(silu) * up.tolerance};
}

// Rounds a row as Matrix::rounds_inputs says. Returns how far off each value may be: one that is a
// few roundings of a float from a tie can go either way.
std::vector<double> round_to_fp8(std::vector<double>& row) {
  const auto [lowest, highest] = std::ranges::minmax(row);
  const double scale = std::max(-lowest, highest) / kLargestFp8;
  std::vector<double> doubts(row.size());
  for (size_t i = 0; i < row.size() && scale > 0; ++i) {
    const auto nearest = [&](double nudge) {
      return scale * to_float(to_fp8(static_cast<float>(row[i] / scale * (1 + nudge))));
    };
    doubts[i] = std::fabs(nearest(0x1p-20) - nearest(-0x1p-20));
    row[i] = nearest(0);
  }
  return doubts;
}

// The same for decoded weights, which a GPU forms from the two bf16 halves of their scale. Equal
// codes round alike, so their errors cannot be left to a statistical tolerance.
std::vector<double> round_to_bf16(std::vector<double>& weights) {
  std::vector<double> doubts;
  for (double& weight : weights) {
    const auto nearest = [&](double nudge) -> double {
      return to_float(to_bf16(static_cast<float>(weight * (1 + nudge))));
    };
    doubts.push_back(std::fabs(nearest(0x1p-15) - nearest(-0x1p-15)));
    weight = nearest(0);
  }
  return doubts;
}

// The FP8 tensor cores add 32 terms at a time to a sum, and cut each off at 13 bits below the
// largest. The sum's own cuts, before and after, may all lean one way. The terms' have either sign,
// and 4 of the largest are seven standard deviations. No partial sum exceeds `range`.
double fp8_sum_tolerance(int64_t columns, double range) {
  const auto count = static_cast<double>(columns);
  return (2 * std::ceil(count / 32) + 4 * std::sqrt(count)) * 0x1p-13 * range;
}

}  // namespace

std::vector<Variant> variants_of(std::span<const Epilogue> epilogues) {
  std::vector<Variant> variants;
  for (const Epilogue epilogue : epilogues) {
    for (const Norm norm : {Norm::kNone, Norm::kPlain}) {
      for (const bool has_bias : {false, true}) variants.push_back({epilogue, norm, has_bias});
    }
  }
  return variants;
}

std::string describe(const Variant& variant) {
  return fmt::format("epilogue {}, norm {}, bias {}", static_cast<int>(variant.epilogue),
                     static_cast<int>(variant.norm), variant.has_bias);
}

Product::Product(Rig& rig, int outputs, int columns, int period)
    : Product(rig, random_weights(rig, {.rows = outputs, .columns = columns}), period) {}

Product::Product(Rig& rig, Weights weights, int period)
    : rig_(rig),
      outputs_(weights.matrix.rows),
      columns_(weights.matrix.columns),
      period_(period),
      weights_(std::move(weights.values)),
      norm_(random_bf16(columns_, 2, 0.5F, 1.5F)),
      bias_(random_bf16(outputs_, 3, -1, 1)),
      residuals_(random_bf16(period * outputs_, 4, -2, 2)),
      op_{.norm = {rig.plain_vector(norm_), kEpsilon},
          .weight = weights.matrix,
          .bias = rig.plain_vector(bias_)} {
  for (int row = 0; row < period; ++row) {
    const float bound = 0.5F + 0.25F * static_cast<float>(row % 7);
    const std::vector<Bf16> values = random_bf16(columns_, 5 + row, -bound, bound);
    inputs_.insert(inputs_.end(), values.begin(), values.end());
  }
}

template <typename T>
std::vector<T> Product::rows_of(const std::vector<T>& distinct, int first_row, int rows) const {
  const size_t width = distinct.size() / period_;
  std::vector<T> values;
  values.reserve(rows * width);
  for (int row = 0; row < rows; ++row) {
    const T* const start = &distinct[(first_row + row) % period_ * width];
    values.insert(values.end(), start, start + width);
  }
  return values;
}

std::vector<double> Product::run(const Variant& variant, int first_row, int rows) {
  const Rig::Scope scope(rig_);
  const int64_t count = rows * width(variant);
  LinearOp op = op_;
  op.input = rig_.upload(rows_of(inputs_, first_row, rows));
  op.rows = rows;
  op.epilogue = variant.epilogue;
  if (variant.norm == Norm::kNone) op.norm = {};
  if (variant.norm == Norm::kOffset) op.norm.offset = 1;
  if (!variant.has_bias) op.bias = nullptr;
  const bool is_float = op.epilogue == Epilogue::kStoreFloat;
  if (op.epilogue == Epilogue::kAdd) {
    op.output = rig_.upload(rows_of(residuals_, first_row, rows));
  } else {
    op.output = rig_.poisoned(count * (is_float ? 4 : 2));
  }
  std::byte* const workspace = rig_.workspace(op);
  rig_.step(prompt_batch(rows), [&] { rig_.stream().run(op, workspace); });
  EXPECT_TRUE(
      same_bits(rig_.download(op.input, rows * columns_), rows_of(inputs_, first_row, rows)));
  if (!is_float) return to_doubles(rig_.download(static_cast<Bf16*>(op.output), count));
  const std::vector<float> floats = rig_.download(static_cast<float*>(op.output), count);
  return {floats.data(), floats.data() + count};
}

void Product::check(std::span<const Variant> variants, std::initializer_list<int> row_counts) {
  std::map<std::pair<Norm, Rounding>, std::vector<Sum>> sums;
  for (const Variant& variant : variants) {
    std::map<std::pair<double, Rounding>, std::vector<Expected>> by_error;
    for (const int rows : row_counts) {
      const double error = relative_error(variant, rows);
      const Rounding rounds = rounding(variant, rows);
      std::vector<Sum>& exact = sums[{variant.norm, rounds}];
      if (exact.empty()) exact = reference_sums(variant.norm, rounds);
      std::vector<Expected>& expected = by_error[{error, rounds}];
      if (expected.empty()) expected = finish(variant, exact, error);
      EXPECT_TRUE(all_near(run(variant, 0, rows), rows_of(expected, 0, rows)))
          << rows << " rows, " << describe(op_.weight) << ", " << describe(variant);
    }
  }
}

int64_t Product::width(const Variant& variant) const {
  return variant.epilogue == Epilogue::kSwiGlu ? outputs_ / 2 : outputs_;
}

void Product::normalise(std::vector<double>& row, double offset) const {
  double squares = 0;
  for (const double value : row) squares += value * value;
  const double scale = 1 / std::sqrt(squares / static_cast<double>(columns_) + kEpsilon);
  for (int64_t i = 0; i < columns_; ++i) row[i] *= scale * (offset + to_float(norm_[i]));
}

bool Product::uses_hopper(const Variant& variant, int rows) const {
  return rig_.sizing().traits().multiplies_fp8 && rows > 16 && !op_.weight.is_on_host &&
         (variant.epilogue == Epilogue::kStoreFloat || width(variant) % 8 == 0);
}

// The longest row that fits its shared memory depends on the format. No test has one in between.
bool Product::uses_one_row_kernel(const Variant& variant, int rows) const {
  const int64_t most_columns = op_.weight.format == WeightFormat::kInt5Offset ? 24064 : 16904;
  const int band_outputs = variant.epilogue == Epilogue::kSwiGlu ? 8 : 16;
  return rows == 1 && !op_.weight.is_on_host && width(variant) >= band_outputs &&
         columns_ <= most_columns;
}

Product::Rounding Product::rounding(const Variant& variant, int rows) const {
  const Matrix& weight = op_.weight;
  if (rig_.sizing().traits().is_host)
    return weight.rounds_inputs ? Rounding::kInputs : Rounding::kNothing;
  const bool is_hopper = uses_hopper(variant, rows);
  if (is_hopper && weight.rounds_inputs && !weight.is_reordered) return Rounding::kInputs;
  const bool decodes_to_bf16 =
      is_hopper || (has_half_scales(weight.format) && !uses_one_row_kernel(variant, rows)) ||
      rows > (weight.is_on_host ? 16 : 256);
  return is_coded(weight.format) && decodes_to_bf16 ? Rounding::kWeights : Rounding::kNothing;
}

// As a share of the terms' root sum of squares. Each fp32 addition may be cut off rather than
// rounded. A normalised input may be rounded to bf16 twice: the errors are independent, and 5 of
// them are over six standard deviations. Inputs that are rounded to FP8 meet only a few roundings
// of floats on their way.
double Product::relative_error(const Variant& variant, int rows) const {
  if (rounding(variant, rows) == Rounding::kInputs)
    return static_cast<double>(columns_ + 8) * 0x1p-23;
  return static_cast<double>(columns_) * 0x1p-23 +
         (variant.norm == Norm::kNone ? 0 : 5 * kBf16Error);
}

// Half a step of the integers that the CPU turns inputs into, as a share of the largest.
double Product::input_error() const {
  const WeightFormat format = op_.weight.format;
  if (!rig_.sizing().traits().is_host || !is_coded(format)) return 0;
  if (format == WeightFormat::kFp8Group128) return 0;
  return 0.5 / (format == WeightFormat::kInt4Compact ? 127 : 32767);
}

double Product::fp8_tolerance(std::span<const double> input, std::span<const double> doubts,
                              const double* weights) const {
  double tolerance = 0;
  double sum = 0;
  double lowest = 0;
  double highest = 0;
  for (int64_t i = 0; i < columns_; ++i) {
    tolerance += doubts[i] * std::fabs(weights[i]);
    sum += input[i] * weights[i];
    lowest = std::min(lowest, sum);
    highest = std::max(highest, sum);
  }
  if (rig_.sizing().traits().is_host) return tolerance;
  return tolerance + fp8_sum_tolerance(columns_, highest - lowest);
}

std::vector<Product::Sum> Product::reference_sums(Norm norm, Rounding rounding) const {
  const bool rounds_inputs = rounding == Rounding::kInputs;
  std::vector<double> weights = weights_;
  const std::vector<double> weight_doubts =
      rounding == Rounding::kWeights ? round_to_bf16(weights) : std::vector<double>();
  const int64_t distinct_outputs = std::ssize(weights_) / columns_;
  std::vector<Sum> sums;
  for (int row = 0; row < period_; ++row) {
    std::vector<double> input = to_doubles(rows_of(inputs_, row, 1));
    if (norm != Norm::kNone) normalise(input, norm == Norm::kOffset ? 1 : 0);
    const std::vector<double> doubts = rounds_inputs ? round_to_fp8(input) : std::vector<double>();
    const auto [lowest, highest] = std::ranges::minmax(input);
    // These errors are independent and uniform, so 4 of the largest are seven standard deviations.
    const double input_tolerance = 4 * input_error() * std::max(-lowest, highest);
    const double* weight = weights.data();
    for (int output = 0; output < distinct_outputs; ++output) {
      double sum = 0;
      double squares = 0;
      double weight_squares = 0;
      for (const double *value = input.data(), *end = value + columns_; value != end;
           ++value, ++weight) {
        const double term = *value * *weight;
        sum += term;
        squares += term * term;
        weight_squares += *weight * *weight;
      }
      sums.push_back({sum, std::sqrt(squares), input_tolerance * std::sqrt(weight_squares)});
      if (rounds_inputs)
        sums.back().input_tolerance += fp8_tolerance(input, doubts, weight - columns_);
      if (weight_doubts.empty()) continue;
      const double* doubt = &weight_doubts[output * columns_];
      for (const double value : input) sums.back().input_tolerance += *doubt++ * std::fabs(value);
    }
    for (int64_t output = distinct_outputs; output < outputs_; ++output) {
      sums.push_back(Sum(sums[row * outputs_ + output % distinct_outputs]));
    }
  }
  return sums;
}

std::vector<Expected> Product::finish(const Variant& variant, const std::vector<Sum>& sums,
                                      double error) const {
  const auto biased = [&](int64_t row, int64_t output) {
    const Sum& exact = sums[row * outputs_ + output];
    Expected sum{exact.value, error * exact.root_of_squares + exact.input_tolerance};
    if (!variant.has_bias) return sum;
    sum.value += to_float(bias_[output]);
    return Expected{sum.value, sum.tolerance + 0x1p-23 * std::fabs(sum.value)};
  };
  std::vector<Expected> outputs;
  for (int64_t row = 0; row < period_; ++row) {
    for (int64_t output = 0; output < width(variant); ++output) {
      Expected result = biased(row, output);
      if (variant.epilogue == Epilogue::kSwiGlu) {
        result = gated(rounded(result), rounded(biased(row, output + outputs_ / 2)));
      } else if (variant.epilogue == Epilogue::kAdd) {
        result = rounded(result);
        result.value += to_float(residuals_[row * outputs_ + output]);
      }
      outputs.push_back(variant.epilogue == Epilogue::kStoreFloat ? result : rounded(result));
    }
  }
  return outputs;
}

}  // namespace plimsoll
