#include "device/mixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace plimsoll {
namespace {

// A prime above the number of experts, so that no two of them are alike.
constexpr int kDistinctWeightRows = 257;
constexpr float kEpsilon = 0.125F;
// Relative, and for the values that bf16 holds worst.
constexpr double kRoundingVariance = kBf16Error * kBf16Error / 3;
constexpr double kMostDeviations = 5;

Weights expert_weights(Rig& rig, const MixtureShape& shape, int rows, int columns,
                       WeightFormat format) {
  const Matrix matrix{.rows = shape.held_count * rows,
                      .columns = columns,
                      .format = format,
                      .is_on_host = shape.is_on_host};
  return random_weights(rig, matrix, std::min(matrix.rows, kDistinctWeightRows));
}

template <typename T>
std::vector<T> repeated(const std::vector<T>& distinct, int64_t width, int first_row, int rows) {
  std::vector<T> values;
  values.reserve(rows * width);
  for (int row = first_row; row < first_row + rows; ++row) {
    const T* const start = distinct.data() + row * width % std::ssize(distinct);
    values.insert(values.end(), start, start + width);
  }
  return values;
}

}  // namespace

Mixture::Mixture(Rig& rig, const MixtureShape& shape)
    : rig_(rig),
      shape_(shape),
      gate_up_(
          expert_weights(rig, shape, 2 * shape.width, shape.hidden_size, shape.gate_up_format)),
      down_(expert_weights(rig, shape, shape.hidden_size, shape.width, shape.down_format)),
      norm_(random_bf16(shape.hidden_size, 2, 0.25, 1.25)),
      device_norm_(shape.has_norm ? rig.plain_vector(norm_) : nullptr),
      inputs_(random_bf16(int64_t{shape.period} * shape.hidden_size, 3, -1, 1)),
      logits_(random_floats(int64_t{shape.period} * shape.routing.expert_count, 4, -6, 2)) {}

std::span<Bf16> Mixture::input(int row) {
  return std::span(inputs_).subspan(int64_t{row} * shape_.hidden_size, shape_.hidden_size);
}

std::span<float> Mixture::logits(int row) {
  const int64_t count = shape_.routing.expert_count;
  return std::span(logits_).subspan(row * count, count);
}

std::vector<Bf16> Mixture::run(Epilogue epilogue, int first_row, int rows) {
  const Rig::Scope scope(rig_);
  const int64_t count = int64_t{rows} * shape_.hidden_size;
  Bf16* const hidden = rig_.upload(repeated(inputs_, shape_.hidden_size, first_row, rows));
  const ExpertsOp op{
      .input = hidden,
      .rows = rows,
      .norm = {device_norm_, kEpsilon},
      .routing = shape_.routing,
      .logits = rig_.upload(repeated(logits_, shape_.routing.expert_count, first_row, rows)),
      .choice_biases = choice_biases_.empty() ? nullptr : rig_.upload(choice_biases_),
      .first_held = shape_.first_held,
      .gate_up = gate_up_.matrix,
      .down = down_.matrix,
      .epilogue = epilogue,
      .output = epilogue == Epilogue::kAdd ? hidden : rig_.poisoned<Bf16>(count)};
  std::byte* const workspace = rig_.workspace(op);
  rig_.step(prompt_batch(1), [&] { rig_.stream().run(op, workspace); });
  return rig_.download(op.output, count);
}

// With the distinct rows of the weights. A device may round both factors of each term to bf16, and
// for the compact format, the inputs to 8 bits.
std::vector<Mixture::Estimate> Mixture::multiply(const Weights& weights,
                                                 std::span<const Estimate> input) {
  double largest = 0;
  for (const Estimate& one : input) largest = std::max(largest, std::abs(one.value));
  const double step = weights.matrix.format == WeightFormat::kInt4Compact ? largest / 127 : 0;
  std::vector<Estimate> factors(input.begin(), input.end());
  for (Estimate& factor : factors) {
    factor.variance += 2 * kRoundingVariance * factor.value * factor.value + step * step / 12;
  }
  std::vector<Estimate> sums(weights.values.size() / input.size());
  const double* weight = weights.values.data();
  for (Estimate& sum : sums) {
    for (const Estimate *at = factors.data(), *end = at + input.size(); at != end; ++at, ++weight) {
      sum.value += *weight * at->value;
      sum.variance += *weight * *weight * at->variance;
    }
    sum.variance += kRoundingVariance * sum.value * sum.value;
  }
  return sums;
}

// Experts and their weights.
std::vector<std::pair<int, double>> Mixture::choose(int row) {
  const Routing& routing = shape_.routing;
  std::vector<double> scores;
  for (const double logit : logits(row)) scores.push_back(std::exp(logit));
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  std::vector<std::pair<double, int>> ranked;
  for (int expert = 0; expert < routing.expert_count; ++expert) {
    scores[expert] /= routing.scoring == Scoring::kSoftmax ? total : 1 + scores[expert];
    const double bias = choice_biases_.empty() ? 0 : choice_biases_[expert];
    ranked.emplace_back(-(scores[expert] + bias), expert);
  }
  std::ranges::sort(ranked);
  if (routing.chosen_count < routing.expert_count) {
    const double last = ranked[routing.chosen_count - 1].first;
    const double gap = ranked[routing.chosen_count].first - last;
    EXPECT_TRUE(gap == 0 || gap > 1e-5 * std::abs(last)) << "floats cannot settle row " << row;
  }
  ranked.resize(routing.chosen_count);
  double chosen_total = 0;
  for (const auto& [rank, expert] : ranked) chosen_total += scores[expert];
  const double factor = routing.scale / (routing.normalises ? chosen_total : 1);
  std::vector<std::pair<int, double>> choices;
  choices.reserve(ranked.size());
  for (const auto& [rank, expert] : ranked) choices.emplace_back(expert, factor * scores[expert]);
  return choices;
}

std::vector<Mixture::Estimate> Mixture::normed_input(int row) {
  const std::vector<double> values = to_doubles(input(row));
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  const double root = std::sqrt(squares / shape_.hidden_size + kEpsilon);
  std::vector<Estimate> normed;
  normed.reserve(values.size());
  for (size_t at = 0; at < values.size(); ++at) {
    normed.push_back({values[at] * (shape_.has_norm ? to_float(norm_[at]) / root : 1)});
  }
  return normed;
}

std::vector<Mixture::Estimate> Mixture::weighted_sum(int row) {
  const std::vector<Estimate> gates_and_ups = multiply(gate_up_, normed_input(row));
  const size_t width = shape_.width;
  std::vector<Estimate> sums(shape_.hidden_size);
  for (const auto& [expert, weight] : choose(row)) {
    const int held = expert - shape_.first_held;
    if (held < 0 || held >= shape_.held_count) continue;
    std::vector<Estimate> gated(width);
    for (size_t at = 0; at < width; ++at) {
      const Estimate gate = gates_and_ups[(2 * width * held + at) % gates_and_ups.size()];
      const Estimate up = gates_and_ups[(2 * width * held + width + at) % gates_and_ups.size()];
      const double sigmoid = 1 / (1 + std::exp(-gate.value));
      const double silu = gate.value * sigmoid;
      const double slope = (sigmoid + silu * (1 - sigmoid)) * up.value;
      gated[at] = {silu * up.value, slope * slope * gate.variance + silu * silu * up.variance};
    }
    const std::vector<Estimate> results = multiply(down_, gated);
    for (size_t at = 0; at < sums.size(); ++at) {
      const Estimate result = results[(held * sums.size() + at) % results.size()];
      sums[at].value += weight * result.value;
      sums[at].variance += weight * weight * result.variance;
    }
  }
  return sums;
}

bool Mixture::holds_nan(int row) {
  return std::ranges::any_of(input(row), [](Bf16 x) { return std::isnan(to_float(x)); }) ||
         std::ranges::any_of(logits(row), [](float x) { return std::isnan(x); });
}

std::vector<Expected> Mixture::expected_row(int row, std::span<const Estimate> sums,
                                            Epilogue epilogue) {
  std::vector<Expected> expected;
  const std::span<const Bf16> residuals = input(row);
  for (const Estimate& sum : sums) {
    const double residual = epilogue == Epilogue::kAdd ? to_float(residuals[expected.size()]) : 0;
    const double value = sum.value + residual;
    // A row with none of its experts here must be exact.
    const double rounding = sum.variance > 0 ? kBf16Error * std::abs(value) : 0;
    expected.push_back({value, kMostDeviations * std::sqrt(sum.variance) + rounding});
  }
  return expected;
}

void Mixture::check(std::initializer_list<int> row_counts) {
  const int distinct_rows = std::min(shape_.period, std::max(row_counts));
  std::vector<std::vector<Estimate>> sums(distinct_rows);
  for (int row = 0; row < distinct_rows; ++row) {
    if (!holds_nan(row)) sums[row] = weighted_sum(row);
  }
  const int64_t width = shape_.hidden_size;
  for (const Epilogue epilogue : {Epilogue::kAdd, Epilogue::kStore}) {
    std::vector<std::vector<Expected>> expected(distinct_rows);
    for (int row = 0; row < distinct_rows; ++row)
      expected[row] = expected_row(row, sums[row], epilogue);
    for (const int rows : row_counts) {
      const std::vector<double> outputs = to_doubles(run(epilogue, 0, rows));
      for (int row = 0; row < rows; ++row) {
        const std::vector<Expected>& wanted = expected[row % distinct_rows];
        if (wanted.empty()) continue;
        ASSERT_TRUE(all_near(std::span(outputs).subspan(row * width, width), wanted))
            << "row " << row << " of " << rows << ", epilogue " << static_cast<int>(epilogue)
            << ", with " << describe(gate_up_.matrix) << " and " << describe(down_.matrix);
      }
    }
  }
}

}  // namespace plimsoll
