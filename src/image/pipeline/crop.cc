// crop and crop_mirror_normalize.

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "image/pipeline/normalize.h"

namespace plimsoll::dali {
namespace {

// Where an image lies in a result that may be larger.
struct Frame {
  Triple before{};
  Triple extents{};
};

class Cropper {
 public:
  explicit Cropper(Call& call)
      : size_(call.parameter("crop", {0, kMostImageSidePixels, 2, 2})),
        sides_{call.parameter("crop_h", {0, kMostImageSidePixels}),
               call.parameter("crop_w", {0, kMostImageSidePixels})},
        positions_{call.parameter("crop_pos_y", {0, 1}), call.parameter("crop_pos_x", {0, 1})},
        policy_(call.choice("out_of_bounds_policy", {"error", "pad", "trim_to_shape"})),
        truncates_(call.choice("rounding", {"round", "truncate"}) == "truncate"),
        fill_(call.numbers("fill_values", kAnyNumbers).value_or(std::vector<double>{0})) {
    call.accept({"image_type"});
    if (sides_[0].has_value() != sides_[1].has_value()) {
      fail_input("`crop_h` and `crop_w` go together");
    }
    if (size_ && sides_[0]) fail_input("`crop` excludes `crop_h` and `crop_w`");
  }

  // Leaves the part of the window that is inside the image.
  Frame cut(const Sample& sample, Value& image, std::array<int, 2> axes) const {
    const Triple whole = image.pass.extents();
    std::array<int64_t, 2> window{};
    for (const int side : {0, 1}) {
      const double given = size_ ? sample.numbers(*size_)[side] : sample.number(sides_[side], 0);
      window[side] = given < 1 ? whole[axes[side]] : static_cast<int64_t>(given);
    }
    if (policy_ == "error" && (window[0] > whole[axes[0]] || window[1] > whole[axes[1]])) {
      fail_input("the window of {} x {} pixels is larger than the picture, which is {} x {}",
                 window[1], window[0], whole[axes[1]], whole[axes[0]]);
    }
    Frame frame{.extents = whole};
    for (const int side : {0, 1}) {
      const int axis = axes[side];
      const double exact = static_cast<float>(sample.number(positions_[side], 0.5)) *
                           static_cast<double>(whole[axis] - window[side]);
      const auto start = static_cast<int64_t>(truncates_ ? exact : std::round(exact));
      const int64_t inside = std::min(window[side], whole[axis]);
      image.keep_range(axis, std::max<int64_t>(start, 0), inside);
      frame.extents[axis] = policy_ == "pad" ? window[side] : inside;
      if (policy_ == "pad") frame.before[axis] = std::max<int64_t>(-start, 0);
    }
    return frame;
  }

  void pad(Plan& plan, Value& image, const Frame& frame) const {
    if (frame.extents == image.pass.extents()) return;
    const int channels = image.pass.channels;
    if (fill_.size() != 1 && std::ssize(fill_) < channels) {
      fail_input("`fill_values` has {} numbers for {} channels", fill_.size(), channels);
    }
    // As in DALI, an added channel is zero unless the window passes the picture's edge.
    const bool passes_edge = frame.extents[kY] != image.pass.axes[kY].count ||
                             frame.extents[kX] != image.pass.axes[kX].count;
    std::vector<double> levels = passes_edge ? fill_ : std::vector<double>{0};
    const bool varies = levels.size() > 1;
    if (varies) levels.resize(frame.extents[kChannel]);
    Grid fill = plan.keep(std::move(levels));
    fill.strides[kChannel] = varies ? 1 : 0;
    Pass filling = pass_over(fill, frame.extents);
    filling.steps.push_back({ElementStep::Kind::kCast, image.type});
    const Grid whole = plan.allocate(image.type, frame.extents);
    Grid inside = whole;
    for (const int axis : {kY, kX}) inside.first += frame.before[axis] * whole.strides[axis];
    plan.add(Write{filling, whole});
    plan.add(Write{image.pass, inside});
    image.pass = pass_over(whole, frame.extents);
  }

 private:
  std::optional<Parameter> size_;
  std::array<std::optional<Parameter>, 2> sides_;
  std::array<std::optional<Parameter>, 2> positions_;
  std::string policy_;
  bool truncates_;
  std::vector<double> fill_;
};

std::optional<ElementType> result_type(Call& call) {
  const std::optional<ElementType> older = call.type("output_dtype");
  const std::optional<ElementType> newer = call.type("dtype");
  return newer ? newer : older;
}

std::optional<Grid> for_each_channel(const Value& image, const std::optional<Value>& known,
                                     std::string_view name) {
  if (!known) return std::nullopt;
  const int64_t count = element_count(known->pass.extents());
  if (count != 1 && count != image.pass.channels) {
    fail_input("`{}` has {} numbers for {} channels", name, count, image.pass.channels);
  }
  Grid grid = known->pass.source;
  grid.strides = {0, 0, count == 1 ? 0 : 1};
  return grid;
}

void arrange(Value& image, const std::string& layout) {
  if (layout.empty()) return;
  if (!std::ranges::is_permutation(layout, image.layout)) {
    fail_input("output_layout=\"{:.60}\" is no order of the input's {}", layout, image.layout);
  }
  std::vector<int> order;
  for (const char letter : layout) order.push_back(static_cast<int>(image.layout.find(letter)));
  image.permute(order);
}

}  // namespace

Operator make_crop(Call& call) {
  auto [result, input] = call.like_input();
  const std::optional<ElementType> type = result_type(call);
  if (type) result.type = type;
  result.apply = [input = input, type, cropper = Cropper(call)](const Sample& sample) {
    Value image = sample.values[input];
    const Frame frame = cropper.cut(sample, image, find_sides(sample.plan, image));
    image.cast(type.value_or(image.type));
    cropper.pad(sample.plan, image, frame);
    return image;
  };
  return result;
}

Operator make_crop_mirror_normalize(Call& call) {
  auto [result, input] = call.like_input();
  const ElementType type = result_type(call).value_or(ElementType::kFloat32);
  result.type = type;
  result.apply = [input = input, type, cropper = Cropper(call),
                  normalization = Normalization(call, "std", 0), mirror = call.parameter("mirror"),
                  pads_channels = call.flag("pad_output", false),
                  layout = call.text("output_layout").value_or("CHW")](const Sample& sample) {
    Value image = sample.values[input];
    const std::array sides = find_sides(sample.plan, image);
    Frame frame = cropper.cut(sample, image, sides);
    normalization.apply(image, for_each_channel(image, normalization.mean(sample), "mean"),
                        for_each_channel(image, normalization.factor(sample), "std"));
    image.cast(type);
    if (pads_channels) frame.extents[kChannel] = std::bit_ceil<unsigned>(image.pass.channels);
    cropper.pad(sample.plan, image, frame);
    if (sample.number(mirror, 0) != 0) image.flip(sides[1]);
    arrange(image, layout);
    return image;
  };
  return result;
}

}  // namespace plimsoll::dali
