#include "device/delta_reference.h"

#include <cmath>

#include "device/attention_rig.h"

namespace plimsoll {
namespace {

// A GPU works on chunks of 32 rows, and corrects a chunk's roundings only during the next.
constexpr size_t kUncorrectedRows = 64;

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

std::vector<double> with_length(std::vector<double> values, double length) {
  const double scale = length / std::sqrt(dot(values, values) + 1e-6);
  for (double& value : values) value *= scale;
  return values;
}

}  // namespace

DeltaReference::DeltaReference(const DeltaWeights& weights, double operand_error)
    : weights_(&weights),
      operand_error_(operand_error),
      inputs_(DeltaShape::kTaps, Vector(weights.shape.convolved_width())) {
  const Vector zeros(weights.shape.value_size);
  heads_.assign(weights.shape.value_heads, {std::vector(weights.shape.key_size, zeros), zeros});
}

DeltaReference::Vector DeltaReference::convolved(int first_channel, int count) const {
  Vector sums(count);
  for (int tap = 0; tap < DeltaShape::kTaps; ++tap) {
    const double* const input = inputs_[tap].data() + first_channel;
    const Bf16* const taps = weights_->taps.data() + first_channel * DeltaShape::kTaps + tap;
    for (int i = 0; i < count; ++i) sums[i] += input[i] * to_float(taps[i * DeltaShape::kTaps]);
  }
  for (double& sum : sums) sum *= sigmoid(sum);
  return sums;
}

DeltaReference::Vector DeltaReference::advance(Head& head, const Vector& key, const Vector& value,
                                               double decay, double rate, const Vector& query) {
  const size_t size = value.size();
  Vector recalled(size);
  for (size_t i = 0; i < key.size(); ++i) add_scaled(recalled, decay * key[i], head.state[i]);
  Vector change(size);
  Vector squares(size);
  for (size_t i = 0; i < size; ++i) {
    change[i] = rate * (value[i] - recalled[i]);
    head.squares[i] *= decay * decay;
    squares[i] = rate * rate *
                 (value[i] * value[i] + recalled[i] * recalled[i] +
                  head.squares[i] / static_cast<double>(key.size()));
    head.squares[i] += squares[i];
  }
  for (Change& earlier : head.recent) earlier.decay *= decay;
  head.recent.push_back({key, squares});
  if (head.recent.size() > kUncorrectedRows) head.recent.pop_front();

  Vector output(size);
  double* const sums = output.data();
  const double* const changes = change.data();
  for (size_t row = 0; row < key.size(); ++row) {
    double* const cells = head.state[row].data();
    const double key_part = key[row];
    const double query_part = query[row];
    for (size_t i = 0; i < size; ++i) {
      cells[i] = decay * cells[i] + key_part * changes[i];
      sums[i] += query_part * cells[i];
    }
  }
  return output;
}

// A rounding's standard deviation is under 0.45 of its bound, and a term passes about five of them:
// its operands, the chunk's two matrices, and the change. So one bound is one standard deviation.
DeltaReference::Vector DeltaReference::errors_of(const Head& head, const Vector& query,
                                                 const Vector& output) const {
  constexpr double kDeviations = 5;
  // An error that points anywhere shows in the query by one part in key_size.
  Vector squares(output.size());
  add_scaled(squares, dot(query, query) / static_cast<double>(query.size()), head.squares);
  for (const Change& change : head.recent) {
    add_scaled(squares, std::pow(change.decay * dot(query, change.key), 2), change.squares);
  }
  Vector errors(output.size());
  for (size_t i = 0; i < errors.size(); ++i) {
    errors[i] = operand_error_ * (kDeviations * std::sqrt(squares[i]) + 2 * std::fabs(output[i]));
  }
  return errors;
}

void DeltaReference::add_row(std::span<const Bf16> qkvz, std::span<const float> gates,
                             std::vector<Expected>& expected) {
  const DeltaShape shape = weights_->shape;
  const int size = shape.value_size;
  inputs_.pop_front();
  inputs_.push_back(to_doubles(qkvz.first(shape.convolved_width())));
  for (int head = 0; head < shape.value_heads; ++head) {
    const int channel = head / (shape.value_heads / shape.key_heads) * shape.key_size;
    const Vector query =
        with_length(convolved(channel, shape.key_size), 1 / std::sqrt(shape.key_size));
    const Vector key = with_length(convolved(shape.key_width() + channel, shape.key_size), 1);
    const Vector value = convolved(2 * shape.key_width() + head * size, size);
    const double step = double{gates[shape.value_heads + head]} + weights_->decay_biases[head];
    const double decay =
        std::exp(-std::exp(double{weights_->decay_logs[head]}) * std::log1p(std::exp(step)));
    const Vector output = advance(heads_[head], key, value, decay, sigmoid(gates[head]), query);
    const Vector errors = errors_of(heads_[head], query, output);

    const double scale = 1 / std::sqrt(dot(output, output) / size + weights_->epsilon);
    // Only a common error moves the norm, and that is one of the five roundings.
    const double scale_error = 0.45 * std::sqrt(dot(errors, errors) / size) * scale;
    for (int i = 0; i < size; ++i) {
      const double z = to_float(qkvz[shape.convolved_width() + head * size + i]);
      const double factor = scale * to_float(weights_->norm[i]) * z * sigmoid(z);
      const double error = errors[i] + (scale_error + 1.01 * kBf16Error) * std::fabs(output[i]);
      expected.push_back({factor * output[i], std::fabs(factor) * error});
    }
  }
}

}  // namespace plimsoll
