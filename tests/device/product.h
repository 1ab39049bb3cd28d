#pragma once

#include "device/weights.h"

namespace plimsoll {

enum class Norm { kNone, kPlain, kOffset };

struct Variant {
  Epilogue epilogue = Epilogue::kStore;
  Norm norm = Norm::kNone;
  bool has_bias = false;
};

inline constexpr Epilogue kEpilogues[] = {Epilogue::kStore, Epilogue::kAdd, Epilogue::kSwiGlu,
                                          Epilogue::kStoreFloat};
// Each epilogue and each norm, with a bias and without.
inline constexpr Variant kMixedVariants[] = {
    {Epilogue::kStore, Norm::kOffset, true},     {Epilogue::kStore, Norm::kNone, false},
    {Epilogue::kAdd, Norm::kNone, true},         {Epilogue::kAdd, Norm::kPlain, false},
    {Epilogue::kSwiGlu, Norm::kPlain, true},     {Epilogue::kSwiGlu, Norm::kOffset, false},
    {Epilogue::kStoreFloat, Norm::kNone, false}, {Epilogue::kStoreFloat, Norm::kOffset, true}};

// With a plain norm and with none, with a bias and without.
std::vector<Variant> variants_of(std::span<const Epilogue> epilogues);
std::string describe(const Variant& variant);

// A LinearOp on a device. Its input rows repeat after `period`, which keeps references small.
class Product {
 public:
  Product(Rig& rig, Weights weights, int period);
  // With random bf16 weights.
  Product(Rig& rig, int outputs, int columns, int period);

  // The distinct rows.
  std::span<Bf16> inputs() { return inputs_; }

  // Floats widen exactly, so equal results here are equal to the bit.
  std::vector<double> run(const Variant& variant, int first_row, int rows);
  void check(std::span<const Variant> variants, std::initializer_list<int> row_counts);

 private:
  // What a device rounds before it multiplies.
  enum class Rounding { kNothing, kWeights, kInputs };

  struct Sum {
    double value;
    double root_of_squares;  // of its terms
    double input_tolerance;
  };

  int64_t width(const Variant& variant) const;
  template <typename T>
  std::vector<T> rows_of(const std::vector<T>& distinct, int first_row, int rows) const;
  void normalise(std::vector<double>& row, double offset) const;
  bool uses_hopper(const Variant& variant, int rows) const;
  bool uses_one_row_kernel(const Variant& variant, int rows) const;
  Rounding rounding(const Variant& variant, int rows) const;
  double relative_error(const Variant& variant, int rows) const;
  double input_error() const;
  double fp8_tolerance(std::span<const double> input, std::span<const double> doubts,
                       const double* weights) const;
  std::vector<Sum> reference_sums(Norm norm, Rounding rounding) const;
  std::vector<Expected> finish(const Variant& variant, const std::vector<Sum>& sums,
                               double error) const;

  Rig& rig_;
  const int64_t outputs_;
  const int64_t columns_;
  const int period_;
  const std::vector<double> weights_;
  const std::vector<Bf16> norm_;
  const std::vector<Bf16> bias_;
  const std::vector<Bf16> residuals_;
  const LinearOp op_;
  std::vector<Bf16> inputs_;
};

}  // namespace plimsoll
