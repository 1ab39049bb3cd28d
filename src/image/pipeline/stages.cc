#include "image/pipeline/stages.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "device/picture_math.h"
#include "image/resample.h"

namespace plimsoll::dali {
namespace {

using Kind = ElementStep::Kind;

// Elements go through the steps in runs of this many, which are also all the 8-bit levels.
constexpr int kRunElements = 256;
using Run = std::array<double, kRunElements>;

template <typename Element>
void load_as(const std::byte* from, int64_t stride, std::span<double> to) {
  for (int64_t index = 0; index < std::ssize(to); ++index) {
    Element element;
    std::memcpy(&element, from + index * stride * int64_t{sizeof(Element)}, sizeof(Element));
    to[index] = static_cast<double>(element);
  }
}

// From any alignment.
void load(ElementType type, const std::byte* from, int64_t stride, std::span<double> to) {
  constexpr std::array kLoaders = {load_as<uint8_t>,  load_as<uint8_t>,  load_as<uint16_t>,
                                   load_as<uint32_t>, load_as<uint64_t>, load_as<int8_t>,
                                   load_as<int16_t>,  load_as<int32_t>,  load_as<int64_t>,
                                   load_as<uint16_t>, load_as<float>,    load_as<double>};
  kLoaders[static_cast<int>(type)](from, stride, to);
  if (type == ElementType::kFloat16) {
    for (double& value : to) value = from_half_bits(static_cast<uint16_t>(value));
  }
  if (type == ElementType::kBool) {
    for (double& value : to) value = cast_element(type, value);
  }
}

void store(ElementType type, std::span<const double> from, std::byte* to, int64_t stride) {
  const auto store_as = [&](ElementType known) {
    for (int64_t index = 0; index < std::ssize(from); ++index) {
      store_element(known, from[index], to + index * stride * element_bytes(known));
    }
  };
  // With a constant type, the choice leaves the loop.
  type == ElementType::kFloat32 ? store_as(ElementType::kFloat32) : store_as(type);
}

template <Kind kKind>
void apply_in_floats(std::span<double> values, const Run& operands) {
  constexpr ElementStep kStep{.kind = kKind, .type = ElementType::kFloat32};
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = apply_step(kStep, values[index], operands[index]);
  }
}

void apply(const Step& step, std::span<double> values, const Run& operands) {
  constexpr std::array kInFloats = {
      apply_in_floats<Kind::kCast>,      apply_in_floats<Kind::kAdd>,
      apply_in_floats<Kind::kSubtract>,  apply_in_floats<Kind::kSubtractFrom>,
      apply_in_floats<Kind::kMultiply>,  apply_in_floats<Kind::kDivide>,
      apply_in_floats<Kind::kDivideInto>};
  if (step.type == ElementType::kFloat32) {
    return kInFloats[static_cast<int>(step.kind)](values, operands);
  }
  const ElementStep general{.kind = step.kind, .type = step.type};
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = apply_step(general, values[index], operands[index]);
  }
}

template <typename Element>
void look_up_as(const uint8_t* levels, int64_t level_stride, int64_t count, const std::byte* table,
                std::byte* to, int64_t stride) {
  for (int64_t index = 0; index < count; ++index) {
    std::memcpy(to + index * stride * int64_t{sizeof(Element)},
                table + levels[index * level_stride] * sizeof(Element), sizeof(Element));
  }
}

// One row of a pass, before its steps.
struct Line {
  ElementType type;
  const std::byte* first;
  int64_t x_stride;
  int64_t channel_stride;
};

// Whether an element depends only on its channel and on one of 256 levels.
bool suits_table(const Pass& pass) {
  const bool starts_as_levels = pass.is_plain()
                                    ? pass.source.type == ElementType::kUint8
                                    : !pass.steps.empty() && pass.steps[0].kind == Kind::kCast &&
                                          pass.steps[0].type == ElementType::kUint8;
  return starts_as_levels && pass.channels <= image::kChannelLanes &&
         std::ranges::all_of(pass.steps, [](const Step& step) {
           return step.operand.strides[kY] == 0 && step.operand.strides[kX] == 0;
         });
}

class Writer {
 public:
  Writer(const Write& write, const Addresses& addresses, RowStream* stream, image::WorkParts& work)
      : pass_(write.pass), result_(write.result), addresses_(addresses), stream_(stream) {
    if (!pass_.is_plain()) resampler_.emplace(pass_.axes[kY], pass_.axes[kX], pass_.channels, work);
    if (suits_table(pass_)) table_ = work.take<std::byte>(pass_.channels * table_bytes());
  }

  void run() {
    if (resampler_) resampler_->start();
    if (table_ != nullptr) fill_table();
    const PictureAxis& down = pass_.axes[kY];
    for (int index = 0; index < down.count; ++index) {
      const int y = down.step < 0 ? down.count - 1 - index : index;  // in the source's order
      const Line line = resampler_ ? resampled_line(*resampler_, y) : plain_line(y);
      if (is_copy(line)) {
        std::memcpy(addresses_.writable(result_, {y, 0, 0}), line.first,
                    width() * pass_.channels * element_bytes(line.type));
        continue;
      }
      for (int channel = 0; channel < pass_.channels; ++channel) write_channel(line, y, channel);
    }
  }

 private:
  int64_t width() const { return pass_.axes[kX].count; }
  int64_t table_bytes() const { return int64_t{kRunElements} * element_bytes(result_.type); }

  bool is_interleaved(int64_t x_stride, int64_t channel_stride) const {
    return x_stride == pass_.channels && (channel_stride == 1 || pass_.channels == 1);
  }

  bool is_copy(const Line& line) const {
    return pass_.steps.empty() && !pass_.reverses_channels && line.type == result_.type &&
           is_interleaved(line.x_stride, line.channel_stride) &&
           is_interleaved(result_.strides[kX], result_.strides[kChannel]);
  }

  const std::byte* source_row(int y) const {
    return stream_ != nullptr ? stream_->row(y) : addresses_.readable(pass_.source, {y, 0, 0});
  }

  Line plain_line(int y) const {
    const Grid& source = pass_.source;
    const std::byte* const row = source_row(static_cast<int>(source_index(pass_.axes[kY], y)));
    const int64_t left = source_index(pass_.axes[kX], 0) * source.strides[kX];
    return {source.type, row + left * element_bytes(source.type),
            pass_.axes[kX].step < 0 ? -source.strides[kX] : source.strides[kX],
            source.strides[kChannel]};
  }

  Line resampled_line(image::Resampler& resampler, int y) {
    const Grid& source = pass_.source;
    const bool has_levels = source.type == ElementType::kUint8 &&
                            is_interleaved(source.strides[kX], source.strides[kChannel]);
    const auto levels = [&](int row) { return reinterpret_cast<const uint8_t*>(source_row(row)); };
    const float* const floats =
        has_levels ? resampler.row_from_levels(y, levels)
                   : resampler.row_from_any(y, [&](auto... words) { add_row(words...); });
    if (table_ != nullptr) {
      return {ElementType::kUint8, reinterpret_cast<const std::byte*>(resampler.levels()),
              resampler.pixel_floats(), 1};
    }
    return {ElementType::kFloat32, reinterpret_cast<const std::byte*>(floats),
            resampler.pixel_floats(), 1};
  }

  void add_row(int y, int first_column, int columns, float weight, float* sums) {
    const Grid& source = pass_.source;
    for (int channel = 0; channel < pass_.channels; ++channel) {
      for (int64_t x = 0; x < columns; x += kRunElements) {
        const std::span run =
            std::span(values_).first(std::min<int64_t>(kRunElements, columns - x));
        load(source.type, addresses_.readable(source, {y, first_column + x, channel}),
             source.strides[kX], run);
        for (int64_t index = 0; index < std::ssize(run); ++index) {
          sums[(x + index) * pass_.channels + channel] += static_cast<float>(run[index]) * weight;
        }
      }
    }
  }

  void apply_steps(std::span<double> run, Triple at) {
    for (const Step& step : pass_.steps) {
      if (step.kind != Kind::kCast) {
        load(step.operand.type, addresses_.readable(step.operand, at), step.operand.strides[kX],
             std::span(operands_).first(run.size()));
      }
      apply(step, run, operands_);
    }
  }

  void fill_table() {
    for (int channel = 0; channel < pass_.channels; ++channel) {
      for (int level = 0; level < kRunElements; ++level) values_[level] = level;
      apply_steps(values_, {0, 0, channel});
      store(result_.type, values_, table_ + channel * table_bytes(), 1);
    }
  }

  void write_channel(const Line& line, int y, int channel) {
    const int source_channel = pass_.reverses_channels ? pass_.channels - 1 - channel : channel;
    const int64_t bytes = element_bytes(line.type);
    const std::byte* const from = line.first + source_channel * line.channel_stride * bytes;
    if (table_ != nullptr) {
      constexpr std::array kBySize = {look_up_as<uint8_t>, look_up_as<uint16_t>,
                                      look_up_as<uint32_t>, look_up_as<uint64_t>};
      return kBySize[std::countr_zero<unsigned>(element_bytes(result_.type))](
          reinterpret_cast<const uint8_t*>(from), line.x_stride, width(),
          table_ + channel * table_bytes(), addresses_.writable(result_, {y, 0, channel}),
          result_.strides[kX]);
    }
    for (int64_t x = 0; x < width(); x += kRunElements) {
      const std::span run = std::span(values_).first(std::min<int64_t>(kRunElements, width() - x));
      load(line.type, from + x * line.x_stride * bytes, line.x_stride, run);
      apply_steps(run, {y, x, channel});
      store(result_.type, run, addresses_.writable(result_, {y, x, channel}), result_.strides[kX]);
    }
  }

  const Pass& pass_;
  const Grid& result_;
  const Addresses& addresses_;
  RowStream* stream_;
  std::optional<image::Resampler> resampler_;
  std::byte* table_ = nullptr;  // of each channel's result for each level
  Run values_{};
  Run operands_{};
};

int64_t offset_bytes(const Grid& grid, Triple at) {
  int64_t elements = grid.first;
  for (int axis = 0; axis < kAxes; ++axis) elements += at[axis] * grid.strides[axis];
  return elements * element_bytes(grid.type);
}

bool is_empty(Triple extents) {
  return std::ranges::min(extents) == 0;
}

void add_run(const Statistic& statistic, const Addresses& addresses, Triple at) {
  Run values;
  Run means;
  const int64_t count = std::min<int64_t>(kRunElements, statistic.extents[kX] - at[kX]);
  const auto load_run = [&](const Grid& grid, Run& run) {
    load(grid.type, addresses.readable(grid, at), grid.strides[kX], std::span(run).first(count));
  };
  load_run(statistic.source, values);
  if (statistic.mean) {
    load_run(*statistic.mean, means);
    for (int64_t x = 0; x < count; ++x) values[x] = (values[x] - means[x]) * (values[x] - means[x]);
  }
  auto* const sums = reinterpret_cast<double*>(addresses.writable(statistic.result, at));
  for (int64_t x = 0; x < count; ++x) sums[x * statistic.result.strides[kX]] += values[x];
}

}  // namespace

int64_t source_index(const PictureAxis& axis, int64_t result_index) {
  return static_cast<int64_t>(std::floor(axis.first_centre)) +
         (axis.step < 0 ? -result_index : result_index);
}

bool Pass::is_plain() const {
  return std::ranges::all_of(axes, [](const PictureAxis& axis) {
    const auto [low, high] =
        std::minmax({source_index(axis, 0), source_index(axis, axis.count - 1)});
    const bool is_inside =
        axis.count == 0 || (low >= axis.first_source && high <= axis.last_source);
    return axis.filter == PictureFilter::kNearest && std::abs(axis.step) == 1 && is_inside;
  });
}

std::byte* Addresses::writable(const Grid& grid, Triple at) const {
  std::byte* const base =
      grid.space == Grid::Space::kOutput ? outputs[grid.index] : work + buffer_offsets[grid.index];
  return base + offset_bytes(grid, at);
}

const std::byte* Addresses::readable(const Grid& grid, Triple at) const {
  if (grid.space == Grid::Space::kMemory) return grid.memory + offset_bytes(grid, at);
  if (grid.space != Grid::Space::kConstants) return writable(grid, at);
  return reinterpret_cast<const std::byte*>(constants) + offset_bytes(grid, at);
}

int64_t write_scratch_bytes(const Write& write) {
  if (is_empty(write.pass.extents())) return 0;
  const Addresses nowhere;
  image::WorkParts parts(nullptr);
  const Writer counted(write, nowhere, nullptr, parts);
  return parts.used_bytes();
}

void run_write(const Write& write, const Addresses& addresses, std::byte* scratch,
               RowStream* stream) {
  if (is_empty(write.pass.extents())) return;
  image::WorkParts parts(scratch);
  Writer(write, addresses, stream, parts).run();
}

void run_statistic(const Statistic& statistic, const Addresses& addresses) {
  const Triple& extents = statistic.extents;
  if (is_empty(extents)) return;
  const std::span sums(reinterpret_cast<double*>(addresses.writable(statistic.result, {})),
                       statistic.result_count);
  std::ranges::fill(sums, 0);
  for (int64_t y = 0; y < extents[kY]; ++y) {
    for (int64_t channel = 0; channel < extents[kChannel]; ++channel) {
      for (int64_t x = 0; x < extents[kX]; x += kRunElements) {
        add_run(statistic, addresses, {y, x, channel});
      }
    }
  }
  for (double& sum : sums) {
    sum = statistic.divisor > 0 ? sum / statistic.divisor : 0;
    if (!statistic.mean) continue;
    const double deviation = std::sqrt(sum + statistic.epsilon);
    sum = deviation == 0 ? 0 : statistic.scale / deviation;
  }
}

}  // namespace plimsoll::dali
