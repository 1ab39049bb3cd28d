#include "device/cpu/tower_rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "device/bicubic_taps.h"

namespace plimsoll::cpu {
namespace {

void add_bicubic_position(const AddPositionsOp& op, int row) {
  constexpr int kTaps = BicubicTaps::kCount;
  const Patch& patch = op.patches[row];
  const BicubicTaps down(patch.row, patch.grid_rows, op.side);
  const BicubicTaps across(patch.column, patch.grid_columns, op.side);
  const Bf16* cells[kTaps * kTaps];
  float shares[kTaps * kTaps];
  for (int tap = 0; tap < kTaps * kTaps; ++tap) {
    const int64_t cell = int64_t{down.cell(tap / kTaps)} * op.side + across.cell(tap % kTaps);
    cells[tap] = op.table + cell * op.width;
    shares[tap] = down.share(tap / kTaps) * across.share(tap % kTaps);
  }
  Bf16* const hidden = op.hidden + int64_t{row} * op.width;
  for (int channel = 0; channel < op.width; ++channel) {
    float sum = to_float(hidden[channel]);
    for (int tap = 0; tap < kTaps * kTaps; ++tap)
      sum += shares[tap] * to_float(cells[tap][channel]);
    hidden[channel] = to_bf16(sum);
  }
}

}  // namespace

void run_on_rows(const Processor& processor, const PatchifyOp& op) {
  processor.for_each_row(op.rows, [&](int row) {
    const Patch& patch = op.patches[row];
    Bf16* const start = op.output + int64_t{row} * op.width;
    Bf16* to = start;
    for (int plane = 0; plane < 3 * op.time_slots; ++plane) {
      const int channel = plane / op.time_slots;
      const uint8_t* line = op.pixels + patch.first_pixel_byte + channel;
      for (int y = 0; y < op.patch_size; ++y, line += patch.pixel_row_bytes) {
        for (int64_t x = 0; x < op.patch_size; ++x) {
          *to++ = to_bf16(static_cast<float>(line[3 * x]) * op.scaling.scales[channel] +
                          op.scaling.shifts[channel]);
        }
      }
    }
    std::fill(to, start + op.width, Bf16{});
  });
}

void run_on_rows(const Processor& processor, const AddPositionsOp& op) {
  processor.for_each_row(op.rows, [&](int row) {
    if (op.stretching == Stretching::kBicubic) return add_bicubic_position(op, row);
    const Patch& patch = op.patches[row];
    const TableTap down(patch.row, patch.grid_rows, op.side);
    const TableTap across(patch.column, patch.grid_columns, op.side);
    const auto along = [&](int64_t table_row, int channel) {
      const Bf16* const values = op.table + table_row * op.side * op.width + channel;
      const float low = to_float(values[int64_t{across.low} * op.width]);
      return low + across.high_share * (to_float(values[int64_t{across.high} * op.width]) - low);
    };
    Bf16* const hidden = op.hidden + int64_t{row} * op.width;
    for (int channel = 0; channel < op.width; ++channel) {
      const float low = along(down.low, channel);
      const float position = low + down.high_share * (along(down.high, channel) - low);
      hidden[channel] = to_bf16(to_float(hidden[channel]) + position);
    }
  });
}

void run_on_rows(const Processor& processor, const NormOp& op) {
  processor.for_each_row(op.rows, [&](int row) { processor.kernels.normalise_row(op, row); });
}

void run_on_rows(const Processor& processor, const GeluOp& op) {
  processor.for_each_row(op.rows, [&](int row) {
    Bf16* const values = op.values + int64_t{row} * op.width;
    if (op.kind == Gelu::kTanh) return processor.kernels.apply_tanh_gelu(values, op.width);
    std::transform(values, values + op.width, values, [](Bf16 value) {
      const float x = to_float(value);
      return to_bf16(x * std::erfc(-x / std::numbers::sqrt2_v<float>) / 2);
    });
  });
}

void run_on_rows(const Processor& processor, const MoveRowsOp& op) {
  processor.for_each_row(op.rows, [&](int row) {
    const Bf16* const from = op.from + int64_t{row} * op.from_stride;
    Bf16* const to = op.to + int64_t{op.to_rows != nullptr ? op.to_rows[row] : row} * op.to_stride;
    if (op.adds) {
      std::transform(from, from + op.width, to, to,
                     [](Bf16 one, Bf16 other) { return to_bf16(to_float(one) + to_float(other)); });
    } else {
      std::copy_n(from, op.width, to);
    }
  });
}

}  // namespace plimsoll::cpu
