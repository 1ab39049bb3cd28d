#include <algorithm>
#include <cmath>
#include <thread>

#include "device/rig.h"

namespace plimsoll {
namespace {

constexpr Epilogue kEpilogues[] = {Epilogue::kStore, Epilogue::kAdd, Epilogue::kSwiGlu,
                                   Epilogue::kStoreFloat};
// Near the inputs' mean square, so that leaving it out shows.
constexpr float kEpsilon = 0.125F;

struct Variant {
  Epilogue epilogue = Epilogue::kStore;
  bool has_norm = false;
  bool has_bias = false;
};

std::vector<Variant> variants_of(std::span<const Epilogue> epilogues) {
  std::vector<Variant> variants;
  for (const Epilogue epilogue : epilogues) {
    for (const int flags : {0, 1, 2, 3}) variants.push_back({epilogue, flags >= 2, flags % 2 == 1});
  }
  return variants;
}

std::string describe(const Variant& variant) {
  return fmt::format("epilogue {}, norm {}, bias {}", static_cast<int>(variant.epilogue),
                     variant.has_norm, variant.has_bias);
}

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

// Random weights on a device. Its input rows repeat after `period`, which keeps references small.
class Product {
 public:
  Product(Rig& rig, int outputs, int columns, int period)
      : rig_(rig),
        outputs_(outputs),
        columns_(columns),
        period_(period),
        weights_(random_bf16(outputs_ * columns_, 1, -weight_bound(), weight_bound())),
        norm_(random_bf16(columns, 2, 0.5F, 1.5F)),
        bias_(random_bf16(outputs, 3, -1, 1)),
        residuals_(random_bf16(period * outputs_, 4, -2, 2)),
        op_{.norm = {rig.plain_vector(norm_), kEpsilon},
            .weight = rig.matrix(outputs, columns, weights_),
            .bias = rig.plain_vector(bias_)} {
    for (int row = 0; row < period; ++row) {
      const float bound = 0.5F + 0.25F * static_cast<float>(row % 7);
      const std::vector<Bf16> values = random_bf16(columns, 5 + row, -bound, bound);
      inputs_.insert(inputs_.end(), values.begin(), values.end());
    }
  }

  // Floats widen exactly, so equal results here are equal to the bit.
  std::vector<double> run(const Variant& variant, int first_row, int rows) {
    const Rig::Scope scope(rig_);
    const int64_t count = rows * width(variant);
    LinearOp op = op_;
    op.input = rig_.upload(rows_of(inputs_, first_row, rows));
    op.rows = rows;
    op.epilogue = variant.epilogue;
    if (!variant.has_norm) op.norm = {};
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

  void check(std::span<const Variant> variants, std::initializer_list<int> row_counts) {
    const std::vector<Expected> sums[] = {reference_sums(false), reference_sums(true)};
    for (const Variant& variant : variants) {
      const std::vector<Expected> expected = finish(variant, sums[variant.has_norm ? 1 : 0]);
      for (const int rows : row_counts) {
        EXPECT_TRUE(all_near(run(variant, 0, rows), rows_of(expected, 0, rows))) << fmt::format(
            "{} rows of {} columns to {} outputs, {}", rows, columns_, outputs_, describe(variant));
      }
    }
  }

  int64_t width(const Variant& variant) const {
    return variant.epilogue == Epilogue::kSwiGlu ? outputs_ / 2 : outputs_;
  }

 private:
  float weight_bound() const { return 4 / std::sqrt(static_cast<float>(columns_)); }

  template <typename T>
  std::vector<T> rows_of(const std::vector<T>& distinct, int first_row, int rows) const {
    const size_t width = distinct.size() / period_;
    std::vector<T> values(rows * width);
    for (int row = 0; row < rows; ++row) {
      std::copy_n(&distinct[(first_row + row) % period_ * width], width, &values[row * width]);
    }
    return values;
  }

  void normalise(std::vector<double>& row) const {
    double squares = 0;
    for (const double value : row) squares += value * value;
    const double scale = 1 / std::sqrt(squares / static_cast<double>(columns_) + kEpsilon);
    for (int64_t i = 0; i < columns_; ++i) row[i] *= scale * to_float(norm_[i]);
  }

  std::vector<Expected> reference_sums(bool has_norm) const {
    // As a share of the terms' root sum of squares. Each fp32 addition may be cut off rather than
    // rounded. A normalised input may be rounded to bf16 twice: the errors are independent, and 5
    // of them are over six standard deviations.
    const double error = static_cast<double>(columns_) * 0x1p-23 + (has_norm ? 5 * kBf16Error : 0);
    const std::vector<double> weights = to_doubles(weights_);
    std::vector<Expected> sums;
    for (int row = 0; row < period_; ++row) {
      std::vector<double> input = to_doubles(rows_of(inputs_, row, 1));
      if (has_norm) normalise(input);
      const double* weight = weights.data();
      for (int output = 0; output < outputs_; ++output) {
        double sum = 0;
        double squares = 0;
        for (const double *value = input.data(), *end = value + columns_; value != end; ++value) {
          const double term = *value * *weight++;
          sum += term;
          squares += term * term;
        }
        sums.push_back({sum, error * std::sqrt(squares)});
      }
    }
    return sums;
  }

  std::vector<Expected> finish(const Variant& variant, const std::vector<Expected>& sums) const {
    const auto biased = [&](int64_t row, int64_t output) {
      Expected sum = sums[row * outputs_ + output];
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

  Rig& rig_;
  const int64_t outputs_;
  const int64_t columns_;
  const int period_;
  const std::vector<Bf16> weights_;
  const std::vector<Bf16> norm_;
  const std::vector<Bf16> bias_;
  const std::vector<Bf16> residuals_;
  const LinearOp op_;
  std::vector<Bf16> inputs_;
};

TEST_P(DeviceTest, LinearWithEveryEpilogueAndRowCount) {
  Rig rig(device());
  Product(rig, 144, 328, 130).check(variants_of(kEpilogues), {1, 2, 7, 8, 9, 16, 17, 33, 130});
}

TEST_P(DeviceTest, LinearAtAwkwardWidths) {
  Rig rig(device());
  Product(rig, 16, 8, 17).check(variants_of(kEpilogues), {1, 3, 17});
  Product(rig, 256, 512, 9).check(variants_of(kEpilogues), {1, 4, 9});
  Product(rig, 48, 4104, 5).check(variants_of(kEpilogues), {1, 5, 33});
  Product(rig, 136, 72, 17).check(variants_of(kEpilogues), {1, 6, 17});
}

TEST_P(DeviceTest, LinearGivesLogitsForAnOddVocabulary) {
  Rig rig(device());
  Product(rig, 1003, 72, 33).check(variants_of({{Epilogue::kStoreFloat}}), {1, 2, 8, 9, 33});
}

TEST_P(DeviceTest, LinearAtTheSizeOfASmallModel) {
  Rig rig(device());
  const Variant variants[] = {{Epilogue::kStore, true, true},
                              {Epilogue::kAdd, false, false},
                              {Epilogue::kSwiGlu, true, false},
                              {Epilogue::kStoreFloat, true, false}};
  Product(rig, 1552, 896, 5).check(variants, {1, 8, 16, 200});
}

TEST_P(CpuTest, LinearTakesAnyWidth) {
  const std::unique_ptr<Device> device = open(2);
  Rig rig(*device);
  Product(rig, 2, 1, 7).check(variants_of(kEpilogues), {1, 7});
  Product(rig, 70, 37, 7).check(variants_of(kEpilogues), {1, 7});
  Product(rig, 262, 257, 7).check(variants_of(kEpilogues), {1, 7});
}

TEST_P(CpuTest, LinearGivesARowTheSameBitsInAnyBatch) {
  constexpr int kRows = 200;
  const std::unique_ptr<Device> one_thread = open(1);
  const std::unique_ptr<Device> five_threads = open(5);
  Rig whole_rig(*one_thread);
  Rig parts_rig(*five_threads);
  Product whole(whole_rig, 202, 533, kRows);
  Product parts(parts_rig, 202, 533, kRows);
  for (const Variant& variant : variants_of(kEpilogues)) {
    std::vector<double> joined;
    int first_row = 0;
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 17, 33, 114}) {
      const std::vector<double> part = parts.run(variant, first_row, rows);
      joined.insert(joined.end(), part.begin(), part.end());
      first_row += rows;
    }
    EXPECT_TRUE(same_bits(joined, whole.run(variant, 0, kRows))) << describe(variant);
  }
}

TEST_P(CpuTest, StreamsOfOneDeviceRunAtOnce) {
  const std::unique_ptr<Device> device = open(3);
  const auto repeat_product = [&](int outputs) {
    Rig rig(*device);
    Product product(rig, outputs, 264, 20);
    const std::vector<double> first = product.run({}, 0, 20);
    for (int round = 0; round < 200; ++round) ASSERT_TRUE(same_bits(product.run({}, 0, 20), first));
    product.check({{Variant{}}}, {20});
  };
  const std::jthread other(repeat_product, 200);
  repeat_product(328);
}

}  // namespace
}  // namespace plimsoll
