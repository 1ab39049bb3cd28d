// DALI's resize. It keeps sizes and positions in floats, and how they round shows in the result.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "image/pipeline/operator.h"

namespace plimsoll::dali {
namespace {

using Pair = std::array<float, 2>;  // height, width

constexpr double kMostSide = kMostImageSidePixels;
constexpr Bounds kSide{-kMostSide, kMostSide};
constexpr Bounds kSides{-kMostSide, kMostSide, 1, 2};
constexpr Bounds kFilterCodes{0, 5};
constexpr double kLinearCode = 1;

struct FilterShape {
  PictureFilter filter;
  float radius;
};

// By DALI's number for it.
constexpr FilterShape kFilters[] = {{PictureFilter::kNearest, 0.5F}, {PictureFilter::kTriangle, 1},
                                    {PictureFilter::kCubic, 2},      {PictureFilter::kLanczos, 3},
                                    {PictureFilter::kTriangle, 1},   {PictureFilter::kGaussian, 1}};

// From `start` to `end` of the input, which is backwards for a flip.
struct Span {
  float start;
  float end;

  float length() const { return std::abs(end - start); }
};

Pair pair_of(std::span<const double> numbers) {
  return {static_cast<float>(numbers.front()), static_cast<float>(numbers.back())};
}

void check_types(std::optional<ElementType> from, std::optional<ElementType> to) {
  if (!from) return;
  if (*from != ElementType::kUint8 && *from != ElementType::kInt16 &&
      *from != ElementType::kUint16 && *from != ElementType::kFloat32) {
    fail_input("it takes UINT8, INT16, UINT16 or FP32, and gets {}", element_type_name(*from));
  }
  if (to && to != from && *to != ElementType::kFloat32) {
    fail_input("dtype={} is not supported; it must be FLOAT or the input's type",
               element_type_name(*to));
  }
}

// `next`, which is relative to what `plain` yields, as an axis over the same source.
PictureAxis composed(const PictureAxis& plain, PictureAxis next) {
  const auto first = static_cast<int>(source_index(plain, 0));
  const auto last = static_cast<int>(source_index(plain, plain.count - 1));
  next.first_source = std::min(first, last);
  next.last_source = std::max(first, last);
  next.first_centre = plain.step > 0 ? first + next.first_centre : first + 1 - next.first_centre;
  next.step *= plain.step;
  return next;
}

class Resize {
 public:
  Resize(Call& call, int input)
      : input_(input),
        height_(call.parameter("resize_y", kSide)),
        width_(call.parameter("resize_x", kSide)),
        roi_start_(call.parameter("roi_start", kSides)),
        roi_end_(call.parameter("roi_end", kSides)),
        filter_(call.parameter("interp_type", kFilterCodes)),
        shrinking_filter_(call.parameter("min_filter", kFilterCodes)),
        growing_filter_(call.parameter("mag_filter", kFilterCodes)),
        mode_(call.choice("mode", {"default", "stretch", "not_larger", "not_smaller"})),
        type_(call.type("dtype")),
        is_roi_relative_(call.flag("roi_relative", false)),
        antialiases_(call.flag("antialias", true)),
        keeps_scale_(call.flag("subpixel_scale", true)) {
    call.accept({"minibatch_size", "temp_buffer_hint", "image_type"});
    if (call.flag("save_attrs", false)) fail_input("save_attrs=True is not supported");
    if (const auto most = call.numbers("max_size", {.least = 0, .most_numbers = 2})) {
      most_ = pair_of(*most);
    }
    int ways = height_ || width_ ? 1 : 0;
    for (const auto& [name, mode] : {std::pair{"size", ""},
                                     {"resize_shorter", "not_smaller"},
                                     {"resize_longer", "not_larger"}}) {
      const bool sets_mode = *mode != '\0';
      auto given = call.parameter(name, sets_mode ? kSide : kSides);
      if (!given) continue;
      if (sets_mode && call.has("mode")) fail_input("`{}` and `mode` exclude each other", name);
      if (sets_mode) mode_ = mode;
      size_ = std::move(given);
      ++ways;
    }
    call.refuse_unread();
    if (ways != 1) {
      fail_input(
          "it takes exactly one of `size`, `resize_shorter`, `resize_longer`, and `resize_x` with "
          "`resize_y`");
    }
    if (roi_start_.has_value() != roi_end_.has_value()) {
      fail_input("`roi_start` and `roi_end` go together");
    }
  }

  std::optional<ElementType> type() const { return type_; }

  Value operator()(const Sample& sample) const {
    Value image = sample.values[input_];
    check_types(image.type, type_);
    const std::array sides = find_sides(sample.plan, image);
    const Triple extents = image.pass.extents();
    if (std::ranges::min(extents) == 0 ||
        std::max(extents[kY], extents[kX]) > kMostImageSidePixels) {
      fail_input("it gets the shape {}, and each side must be from 1 to {}",
                 describe(image.extents()), kMostImageSidePixels);
    }
    const std::array spans = {region(sample, 0, extents[sides[0]]),
                              region(sample, 1, extents[sides[1]])};
    const Pair size = exact_size(wanted_size(sample), {spans[0].length(), spans[1].length()});
    const std::array axes = {resized_axis(sample, spans[0], size[0]),
                             resized_axis(sample, spans[1], size[1])};

    // Where a filter has an edge, the side that a tie falls on depends on the origin.
    const auto moves_ties = [&](int side) {
      const PictureAxis& before = image.pass.axes[sides[side]];
      const PictureFilter filter = axes[side].filter;
      return (filter == PictureFilter::kNearest || filter == PictureFilter::kGaussian) &&
             (before.first_centre != 0.5 || before.step != 1);
    };
    if (!image.pass.steps.empty() || !image.pass.is_plain() || moves_ties(0) || moves_ties(1)) {
      image = sample.plan.settled(image);
    }
    for (const int side : {0, 1}) {
      PictureAxis& axis = image.pass.axes[sides[side]];
      axis = composed(axis, axes[side]);
    }
    if (PictureAxis& down = image.pass.axes[sides[0]]; down.filter == PictureFilter::kNearest) {
      down.sum_start = static_cast<float>(down.first_centre);
      down.sum_step = static_cast<float>(down.step);
    }
    element_count(image.pass.extents());
    image.add_step(ElementStep::Kind::kCast, type_.value_or(image.type), {});
    return image;
  }

 private:
  Span region(const Sample& sample, int side, int64_t extent) const {
    if (!roi_start_ || !roi_end_) return {0, static_cast<float>(extent)};
    const double unit = is_roi_relative_ ? static_cast<double>(extent) : 1;
    double start = pair_of(sample.numbers(*roi_start_))[side] * unit;
    double end = pair_of(sample.numbers(*roi_end_))[side] * unit;
    if (std::max(std::abs(start), std::abs(end)) > 2 * kMostSide) {
      fail_input("the region from {:g} to {:g} lies too far outside the picture", start, end);
    }
    if (constexpr double kLeastLength = 1e-3; std::abs(end - start) < kLeastLength) {
      const double centre = (start + end) / 2;
      const double half = std::copysign(kLeastLength / 2, end - start);
      start = centre - half;
      end = centre + half;
    }
    const Span span{static_cast<float>(start), static_cast<float>(end)};
    if (span.length() == 0) fail_input("the region at {:g} is empty", start);
    return span;
  }

  // 0 where a side is left open, and negative for a flip.
  Pair wanted_size(const Sample& sample) const {
    if (size_) return pair_of(sample.numbers(*size_));
    return pair_of(std::array{sample.number(height_, 0), sample.number(width_, 0)});
  }

  Pair exact_size(Pair size, Pair from) const {
    if (size == Pair{}) return from;
    const std::array<double, 2> scales = {std::abs(size[0] / from[0]), std::abs(size[1] / from[1])};
    const double larger = std::max(scales[0], scales[1]);
    if (mode_ == "default" || mode_ == "stretch") {
      for (const int side : {0, 1}) {
        if (size[side] == 0) {
          size[side] = static_cast<float>(from[side] * (mode_ == "default" ? larger : 1));
        }
        if (most_[side] > 0) size[side] = std::clamp(size[side], -most_[side], most_[side]);
      }
      return size;
    }
    const double smaller = std::min(scales[0], scales[1]);
    double scale = mode_ == "not_larger" && smaller > 0 ? smaller : larger;
    for (const int side : {0, 1}) {
      if (most_[side] > 0) scale = std::min(scale, static_cast<double>(most_[side]) / from[side]);
    }
    for (const int side : {0, 1}) {
      if (scales[side] == scale) continue;
      size[side] = static_cast<float>(from[side] * (size[side] < 0 ? -scale : scale));
    }
    return size;
  }

  PictureAxis resized_axis(const Sample& sample, Span span, float signed_size) const {
    const float size = std::abs(signed_size);
    const float count = std::max(std::round(size), 1.0F);
    if (!(count <= kMostSide)) {
      fail_input("a side would be {:.0f} pixels, and may be at most {}", size,
                 kMostImageSidePixels);
    }
    if (signed_size < 0) std::swap(span.start, span.end);
    if (keeps_scale_ && count != size) {
      constexpr double kMostWidening = 10;
      const double widening = std::min(static_cast<double>(count) / size, kMostWidening);
      const double centre = (span.start + span.end) * 0.5;
      span = {static_cast<float>(centre + (span.start - centre) * widening),
              static_cast<float>(centre + (span.end - centre) * widening)};
    }
    const bool shrinks = count < span.length();
    const double code = sample.number(shrinks ? shrinking_filter_ : growing_filter_,
                                      sample.number(filter_, kLinearCode));
    FilterShape shape = kFilters[static_cast<int>(code)];
    if (shrinks && antialiases_ && shape.filter != PictureFilter::kNearest) {
      shape.radius = shape.radius * span.length() / count;
    }
    const float step = (span.end - span.start) / count;
    return {.count = static_cast<int>(count),
            .first_centre = span.start + 0.5 * step,
            .step = step,
            .radius = shape.radius,
            .filter = shape.filter};
  }

  int input_;
  std::optional<Parameter> height_;
  std::optional<Parameter> width_;
  std::optional<Parameter> size_;
  std::optional<Parameter> roi_start_;
  std::optional<Parameter> roi_end_;
  std::optional<Parameter> filter_;
  std::optional<Parameter> shrinking_filter_;
  std::optional<Parameter> growing_filter_;
  std::string mode_;
  std::optional<ElementType> type_;
  Pair most_{};  // 0 for no limit
  bool is_roi_relative_;
  bool antialiases_;
  bool keeps_scale_;  // by widening the region as much as rounding widens the result
};

}  // namespace

Operator make_resize(Call& call) {
  auto [result, input] = call.like_input();
  Resize resize(call, input);
  check_types(result.type, resize.type());
  if (resize.type()) result.type = resize.type();
  result.apply = std::move(resize);
  return result;
}

}  // namespace plimsoll::dali
