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
  std::map<Norm, std::vector<Sum>> sums;
  for (const Variant& variant : variants) {
    if (!sums.contains(variant.norm)) sums[variant.norm] = reference_sums(variant.norm);
    std::map<double, std::vector<Expected>> by_error;
    for (const int rows : row_counts) {
      const double error = relative_error(variant, rows);
      if (!by_error.contains(error)) by_error[error] = finish(variant, sums[variant.norm], error);
      EXPECT_TRUE(all_near(run(variant, 0, rows), rows_of(by_error[error], 0, rows)))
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

// As a share of the terms' root sum of squares. Each fp32 addition may be cut off rather than
// rounded. A normalised input may be rounded to bf16 twice: the errors are independent, and 5 of
// them are over six standard deviations. A GPU may round decoded weights once more.
double Product::relative_error(const Variant& variant, int rows) const {
  const bool rounds_weights = !rig_.sizing().traits().is_host && is_coded(op_.weight.format) &&
                              rows > (op_.weight.is_on_host ? 16 : 256);
  const double roundings = (variant.norm == Norm::kNone ? 0 : 2) + (rounds_weights ? 1 : 0);
  return static_cast<double>(columns_) * 0x1p-23 + 5 * std::sqrt(roundings / 2) * kBf16Error;
}

// Half a step of the integers that the CPU turns inputs into, as a share of the largest.
double Product::input_error() const {
  const WeightFormat format = op_.weight.format;
  if (!rig_.sizing().traits().is_host || !is_coded(format)) return 0;
  if (format == WeightFormat::kFp8Group128) return 0;
  return 0.5 / (format == WeightFormat::kInt4Compact ? 127 : 32767);
}

std::vector<Product::Sum> Product::reference_sums(Norm norm) const {
  const int64_t distinct_outputs = std::ssize(weights_) / columns_;
  std::vector<Sum> sums;
  for (int row = 0; row < period_; ++row) {
    std::vector<double> input = to_doubles(rows_of(inputs_, row, 1));
    if (norm != Norm::kNone) normalise(input, norm == Norm::kOffset ? 1 : 0);
    const auto [lowest, highest] = std::ranges::minmax(input);
    // These errors are independent and uniform, so 4 of the largest are seven standard deviations.
    const double input_tolerance = 4 * input_error() * std::max(-lowest, highest);
    const double* weight = weights_.data();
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
