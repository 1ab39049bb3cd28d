// The vision tower's operations, against the same in doubles.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "device/rig.h"

namespace plimsoll {
namespace {

// Pictures of so many rows and columns, in row order, with windows of up to `window_rows` patches.
std::vector<Patch> patches_of(const std::vector<std::pair<int, int>>& grids, int window_rows = 64) {
  std::vector<Patch> patches;
  for (const auto& [rows, columns] : grids) {
    const auto first = static_cast<int>(patches.size());
    const int end = first + rows * columns;
    for (int at = 0; at < rows * columns; ++at) {
      const int window = first + at / window_rows * window_rows;
      patches.push_back({.row = static_cast<uint16_t>(at / columns),
                         .column = static_cast<uint16_t>(at % columns),
                         .grid_rows = static_cast<uint16_t>(rows),
                         .grid_columns = static_cast<uint16_t>(columns),
                         .window = {window, std::min(window + window_rows, end)},
                         .picture = {first, end}});
    }
  }
  return patches;
}

Expected rounded(double value, double slack = 1e-5) {
  return {value, kBf16Error * std::abs(value) + slack};
}

template <typename Op>
std::vector<double> outcome(Rig& rig, const Op& op, const Bf16* output, int64_t count) {
  std::byte* workspace = nullptr;
  constexpr bool kHasWorkspace = std::is_same_v<Op, PatchAttentionOp>;
  if constexpr (kHasWorkspace) workspace = rig.workspace(op);
  rig.stream().queue_apart(true, [&] {
    if constexpr (kHasWorkspace) {
      rig.stream().run(op, workspace);
    } else {
      rig.stream().run(op);
    }
  });
  rig.step({}, [] {});
  return to_doubles(rig.download(output, count));
}

TEST_P(DeviceTest, PatchesRunOverChannelTimeRowAndColumn) {
  constexpr int kSide = 14;
  constexpr int kWidth = 1216;
  constexpr int kRowBytes = 3 * 3 * kSide;
  std::vector<uint8_t> pixels(size_t{kRowBytes} * kSide);
  for (size_t at = 0; at < pixels.size(); ++at)
    pixels[at] = static_cast<uint8_t>(at * 7 + at / 251);
  const std::vector<Patch> patches = {
      {6 * kSide, kRowBytes}, {0, kRowBytes}, {3 * kSide, kRowBytes}};
  const PixelScaling scaling{{0.01F, 0.02F, 0.03F}, {-1, -2, -3}};
  std::vector<Expected> expected;
  for (const Patch& patch : patches) {
    for (const int channel : {0, 0, 1, 1, 2, 2}) {
      for (int at = 0; at < kSide * kSide; ++at) {
        const double value =
            pixels[patch.first_pixel_byte + at / kSide * kRowBytes + at % kSide * 3 + channel];
        expected.push_back(rounded(value * scaling.scales[channel] + scaling.shifts[channel]));
      }
    }
    expected.resize(expected.size() + kWidth - size_t{6} * kSide * kSide);
  }
  Rig rig(device());
  const PatchifyOp op{rig.upload(pixels),
                      rig.upload(patches),
                      3,
                      kSide,
                      2,
                      scaling,
                      kWidth,
                      rig.poisoned<Bf16>(std::ssize(expected))};
  EXPECT_TRUE(all_near(outcome(rig, op, op.output, std::ssize(expected)), expected));
}

constexpr int kTableSide = 6;

// `share` is that of a row or column of the table, at a place of a grid.
void check_positions(Device& device, Stretching stretching,
                     double (*share)(int place, int grid_side, int table_place)) {
  constexpr int kWidth = 264;
  const std::vector<Patch> patches = patches_of({{6, 6}, {1, 9}, {14, 2}});
  const auto rows = static_cast<int>(patches.size());
  const std::vector<Bf16> table = random_bf16(int64_t{kTableSide} * kTableSide * kWidth, 1, -1, 1);
  const std::vector<Bf16> hidden = random_bf16(int64_t{rows} * kWidth, 2, -1, 1);
  std::vector<Expected> expected;
  for (const Patch& patch : patches) {
    double shares[kTableSide * kTableSide];
    for (int at = 0; at < kTableSide * kTableSide; ++at) {
      shares[at] = share(patch.row, patch.grid_rows, at / kTableSide) *
                   share(patch.column, patch.grid_columns, at % kTableSide);
    }
    for (int channel = 0; channel < kWidth; ++channel) {
      double sum = to_float(hidden[expected.size()]);
      for (int at = 0; at < kTableSide * kTableSide; ++at) {
        sum += shares[at] * to_float(table[at * kWidth + channel]);
      }
      expected.push_back(rounded(sum));
    }
  }
  Rig rig(device);
  const AddPositionsOp op{rig.upload(table),  kTableSide, rig.upload(patches), rows, kWidth,
                          rig.upload(hidden), stretching};
  EXPECT_TRUE(all_near(outcome(rig, op, op.hidden, std::ssize(expected)), expected));
}

TEST_P(DeviceTest, PositionsAreStretchedOverEachGrid) {
  check_positions(device(), Stretching::kBilinear, [](int place, int grid_side, int table_place) {
    const double at = grid_side == 1 ? 0 : place * (kTableSide - 1.0) / (grid_side - 1);
    return std::max(1 - std::abs(at - table_place), 0.0);
  });
}

TEST_P(DeviceTest, PositionsAreStretchedBicubicallyBetweenCentres) {
  check_positions(device(), Stretching::kBicubic, [](int place, int grid_side, int table_place) {
    const double at = (place + 0.5) * kTableSide / grid_side - 0.5;
    double share = 0;
    for (int cell = -2; cell < kTableSide + 2; ++cell) {
      const double x = std::abs(at - cell);
      if (std::clamp(cell, 0, kTableSide - 1) != table_place || x >= 2) continue;
      share += x <= 1 ? 1.25 * x * x * x - 2.25 * x * x + 1 : -0.75 * (x - 1) * (x - 2) * (x - 2);
    }
    return share;
  });
}

TEST_P(DeviceTest, NormsWithAndWithoutAMean) {
  constexpr int kRows = 11;
  Rig rig(device());
  for (const int width : {8, 136, 1152, 4608}) {
    // Far from zero, where a variance from the sum of squares would be lost.
    const std::vector<Bf16> input = random_bf16(int64_t{kRows} * width, 3, 30, 34);
    const std::vector<Bf16> weight = random_bf16(width, 4, 0.5, 1.5);
    const std::vector<Bf16> bias = random_bf16(width, 5, -1, 1);
    for (const bool is_centred : {true, false}) {
      std::vector<Expected> expected;
      for (size_t row = 0; row < kRows; ++row) {
        const std::vector<double> values = to_doubles(std::span(input).subspan(row * width, width));
        double mean = 0;
        double variance = 1e-6;
        for (const double value : values) mean += is_centred ? value / width : 0;
        for (const double value : values) variance += (value - mean) * (value - mean) / width;
        for (int at = 0; at < width; ++at) {
          expected.push_back(
              rounded((values[at] - mean) / std::sqrt(variance) * to_float(weight[at]) +
                          (is_centred ? to_float(bias[at]) : 0),
                      1e-4));
        }
      }
      const NormOp op{rig.upload(input),
                      kRows,
                      width,
                      rig.upload(weight),
                      is_centred ? rig.upload(bias) : nullptr,
                      1e-6F,
                      rig.poisoned<Bf16>(std::ssize(input))};
      EXPECT_TRUE(all_near(outcome(rig, op, op.output, std::ssize(input)), expected)) << width;
    }
  }
}

TEST_P(DeviceTest, BothKindsOfGelu) {
  std::vector<Bf16> input = random_bf16(int64_t{9} * 264, 6, -6, 6);
  input[0] = to_bf16(-300);
  input[1] = to_bf16(300);
  Rig rig(device());
  for (const Gelu kind : {Gelu::kExact, Gelu::kTanh}) {
    std::vector<Expected> expected;
    for (const double x : to_doubles(input)) {
      const double curve =
          kind == Gelu::kExact
              ? std::erf(x / std::numbers::sqrt2)
              : std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
      expected.push_back(rounded(x * (1 + curve) / 2));
    }
    const GeluOp op{rig.upload(input), 9, 264, kind};
    EXPECT_TRUE(all_near(outcome(rig, op, op.values, std::ssize(input)), expected));
  }
}

TEST_P(DeviceTest, RowsAreMovedOrAddedAndNothingElseIsTouched) {
  constexpr int kWidth = 264;
  const std::vector<int32_t> places = {4, 0, 2};
  const std::vector<Bf16> from = random_bf16(int64_t{3} * 2 * kWidth, 7, -1, 1);
  const std::vector<Bf16> before = random_bf16(int64_t{5} * 3 * kWidth, 8, -1, 1);
  Rig rig(device());
  for (const bool adds : {false, true}) {
    std::vector<Expected> expected;
    for (const double value : to_doubles(before)) expected.push_back({value, 0});
    for (int at = 0; at < 3 * kWidth; ++at) {
      Expected& to =
          expected[(adds ? at / kWidth : places[at / kWidth]) * 3 * kWidth + at % kWidth];
      to = rounded(to_float(from[at / kWidth * 2 * kWidth + at % kWidth]) + (adds ? to.value : 0),
                   0);
    }
    const MoveRowsOp op{rig.upload(from),
                        2 * kWidth,
                        rig.upload(before),
                        3 * kWidth,
                        adds ? nullptr : rig.upload(places),
                        3,
                        kWidth,
                        adds};
    EXPECT_TRUE(all_near(outcome(rig, op, op.to, std::ssize(before)), expected));
  }
}

class AttentionCase {
 public:
  static constexpr int kHeads = 3;

  AttentionCase(std::vector<Patch> patches, int head_size, bool turns)
      : patches_(std::move(patches)),
        head_size_(head_size),
        qkv_(random_bf16(std::ssize(patches_) * 3 * kHeads * head_size, head_size, -2, 2)) {
    for (int pair = 0; turns && pair < head_size / 2; ++pair) {
      pairs_.push_back(
          {std::pow(0.7F, static_cast<float>(pair % (head_size / 4))), 1 + pair / (head_size / 4)});
    }
  }

  std::vector<double> run(Device& device, bool is_windowed) const {
    Rig rig(device);
    const int64_t count = std::ssize(qkv_) / 3;
    const PatchAttentionOp op{
        rig.upload(qkv_),
        rig.upload(patches_),
        static_cast<int>(patches_.size()),
        kHeads,
        head_size_,
        is_windowed,
        {pairs_.empty() ? nullptr : rig.upload(pairs_), static_cast<int>(pairs_.size())},
        rig.poisoned<Bf16>(count)};
    return outcome(rig, op, op.output, count);
  }

  // Turned channels and weights are both rounded to bf16 on the way.
  std::vector<Expected> expected(bool is_windowed) const {
    const std::vector<double> qkv = turned();
    const auto head_of = [&](int64_t row, int part, int head) {
      return &qkv[((row * 3 + part) * kHeads + head) * head_size_];
    };
    std::vector<Expected> results;
    for (int at = 0; at < std::ssize(patches_) * kHeads; ++at) {
      const int row = at / kHeads;
      const int head = at % kHeads;
      const RowSpan seen = is_windowed ? patches_[row].window : patches_[row].picture;
      std::vector<Expected> sums(head_size_);
      double total = 0;
      for (int key = seen.first; key < seen.end; ++key) {
        const double* const query = head_of(row, 0, head);
        const double weight =
            std::exp(std::inner_product(query, query + head_size_, head_of(key, 1, head), 0.0) /
                     std::sqrt(head_size_));
        total += weight;
        for (int channel = 0; channel < head_size_; ++channel) {
          sums[channel].value += weight * head_of(key, 2, head)[channel];
          sums[channel].tolerance += weight * std::abs(head_of(key, 2, head)[channel]);
        }
      }
      for (const Expected& sum : sums)
        results.push_back({sum.value / total, 4 * kBf16Error * sum.tolerance / total});
    }
    return results;
  }

 private:
  std::vector<double> turned() const {
    std::vector<double> qkv = to_doubles(qkv_);
    for (size_t row = 0; row < patches_.size(); ++row) {
      for (size_t at = 0; at < pairs_.size() * 2 * kHeads; ++at) {
        const RotaryPair pair = pairs_[at % pairs_.size()];
        const double angle = double{pair.radians_per_position} *
                             (pair.axis == 1 ? patches_[row].row : patches_[row].column);
        double& first =
            qkv[(row * 3 * kHeads + at / pairs_.size()) * head_size_ + at % pairs_.size()];
        double& second = (&first)[pairs_.size()];
        const double old_first = first;
        first = first * std::cos(angle) - second * std::sin(angle);
        second = second * std::cos(angle) + old_first * std::sin(angle);
      }
    }
    return qkv;
  }

  std::vector<Patch> patches_;
  int head_size_;
  std::vector<Bf16> qkv_;
  std::vector<RotaryPair> pairs_;
};

TEST_P(DeviceTest, PatchesAttendWithinTheirWindowOrPicture) {
  // Pictures begin and end anywhere in tiles, and one spans several.
  const std::vector<Patch> patches = patches_of({{2, 2}, {17, 19}, {1, 1}, {8, 8}, {5, 13}}, 44);
  for (const int head_size : {32, 64, 72, 80, 128}) {
    const AttentionCase test(patches, head_size, head_size != 64);
    for (const bool is_windowed : {false, true}) {
      EXPECT_TRUE(all_near(test.run(device(), is_windowed), test.expected(is_windowed)))
          << head_size << (is_windowed ? " in windows" : "");
    }
  }
}

}  // namespace
}  // namespace plimsoll
