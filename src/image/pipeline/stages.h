#pragma once

// What the CPU does for one sample. Every tensor is seen as a picture, with at most three axes.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "device/picture_pass.h"

namespace plimsoll::dali {

inline constexpr int kY = 0;
inline constexpr int kX = 1;
inline constexpr int kChannel = 2;
inline constexpr int kAxes = 3;

using Triple = std::array<int64_t, kAxes>;

// Elements that lie somewhere, or will once the sample runs.
struct Grid {
  enum class Space : uint8_t { kMemory, kConstants, kBuffer, kOutput };

  Space space = Space::kConstants;
  ElementType type = ElementType::kFloat64;
  int index = 0;  // of the buffer or the output
  const std::byte* memory = nullptr;
  int64_t first = 0;  // in elements, as the strides are
  Triple strides{};
};

struct Step {
  ElementStep::Kind kind = ElementStep::Kind::kCast;
  ElementType type = ElementType::kFloat32;
  Grid operand;  // along the axes of the result
};

// A PicturePass, without its limits on the source, the channels and the operands.
struct Pass {
  Grid source;
  std::array<PictureAxis, 2> axes;
  int channels = 1;
  bool reverses_channels = false;
  std::vector<Step> steps;

  Triple extents() const { return {axes[kY].count, axes[kX].count, channels}; }
  // Whether each element comes from one of the source, in order or in reverse.
  bool is_plain() const;
};

// Along an axis of a plain pass.
int64_t source_index(const PictureAxis& axis, int64_t result_index);

struct Write {
  Pass pass;
  Grid result;
};

// Over the axes along which `result`, of doubles, has no stride: the mean, or else, if that is
// given, scale / sqrt(variance + epsilon).
struct Statistic {
  Grid source;
  Triple extents{};
  std::optional<Grid> mean;
  Grid result;
  int64_t result_count = 0;
  double divisor = 1;
  double scale = 1;
  double epsilon = 0;
};

// Where the grids lie while a sample runs.
struct Addresses {
  const double* constants = nullptr;
  std::byte* work = nullptr;
  std::span<const int64_t> buffer_offsets;
  std::span<std::byte* const> outputs;

  std::byte* writable(const Grid& grid, Triple at) const;
  const std::byte* readable(const Grid& grid, Triple at) const;
};

// A source that is decoded while a pass reads it, and keeps only the rows of one window.
class RowStream {
 public:
  virtual ~RowStream() = default;
  virtual const std::byte* row(int y) = 0;
};

int64_t write_scratch_bytes(const Write& write);
// `stream`, unless null, stands for the pass's source.
void run_write(const Write& write, const Addresses& addresses, std::byte* scratch,
               RowStream* stream);
void run_statistic(const Statistic& statistic, const Addresses& addresses);

}  // namespace plimsoll::dali
