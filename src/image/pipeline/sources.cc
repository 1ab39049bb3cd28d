// The operators that a tensor starts from.

#include <algorithm>

#include "base/error.h"
#include "device/picture_math.h"
#include "image/padding.h"
#include "image/pipeline/operator.h"
#include "image/sniff.h"

namespace plimsoll::dali {
namespace {

constexpr int kMostInputDimensions = 32;

enum class Colours : uint8_t { kRgb, kBgr, kGrey };

struct Decoder {
  int input = 0;
  Colours colours = Colours::kRgb;
  bool applies_exif = false;
  bool uses_fast_idct = false;

  Value operator()(const Sample& sample) const {
    const TensorView& tensor = sample.inputs[input];
    const std::string_view trimmed = without_zero_padding(tensor.bytes);
    const bool is_jpeg =
        image::sniff_format(trimmed.empty() ? trimmed : tensor.bytes) == ImageFormat::kJpeg;
    const std::string_view file = is_jpeg ? trimmed : tensor.bytes;
    const ImageHeader header = probe_image(file);
    const ImageSize size = header.exif.upright(header.size);  // turning twice restores the sides
    if (sample.most_image_pixels > 0 && size.pixels() > sample.most_image_pixels) {
      fail_input("the picture is {} x {} pixels, which is more than the limit of {} pixels",
                 size.width, size.height, sample.most_image_pixels);
    }
    Value image = sample.plan.decode({.file = file,
                                      .format = header.format,
                                      .size = size,
                                      .heap_bytes = header.work_bytes,
                                      .is_grey = colours == Colours::kGrey,
                                      .uses_fast_idct = uses_fast_idct});
    image.pass.reverses_channels = colours == Colours::kBgr;
    if (applies_exif) {
      if (header.exif.mirrors_x) image.flip(kX);
      if (header.exif.mirrors_y) image.flip(kY);
      if (header.exif.transposes) std::swap(image.axes[0], image.axes[1]);
    }
    return image;
  }
};

}  // namespace

Operator make_external_source(Call& call) {
  call.expect_inputs(0);
  call.accept({"blocking", "no_copy", "repeat_last", "batch", "cuda_stream", "use_copy_kernel",
               "prefetch_queue_depth", "parallel"});
  Operator source{.type = call.type("dtype")};
  const std::string layout = call.text("layout").value_or("");
  if (!layout.empty()) source.rank = static_cast<int>(layout.size());
  if (const double rank = call.number("ndim", -1, {-1, kMostInputDimensions}); rank >= 0) {
    if (source.rank && *source.rank != rank) {
      fail_input("ndim={} does not suit the layout {}", rank, layout);
    }
    source.rank = static_cast<int>(rank);
  }
  call.refuse_unread();
  if (call.node().name.empty() || call.node().name.starts_with("__")) {
    fail_input("it needs a `name`, by which requests give it");
  }
  const int index = call.earlier_inputs();
  source.input = index;
  source.apply = [index, layout](const Sample& sample) {
    const TensorView& tensor = sample.inputs[index];
    return tensor_at(grid_of(tensor), tensor.shape.type, tensor.shape.extents, layout);
  };
  return source;
}

Operator make_decoder(Call& call) {
  call.expect_inputs(1);
  call.accept({"affine", "cache_batch_copy", "cache_debug", "cache_size", "cache_threshold",
               "cache_type", "device_memory_padding", "device_memory_padding_jpeg2k",
               "host_memory_padding", "host_memory_padding_jpeg2k", "hw_decoder_load",
               "hybrid_huffman_threshold", "jpeg_fancy_upsampling", "memory_stats",
               "preallocate_height_hint", "preallocate_width_hint", "split_stages",
               "use_chunk_allocator"});
  call.choice("device", {"cpu", "mixed"});
  const Operator& files = call.operator_at(call.node().inputs[0]);
  if (!files.input || files.type.value_or(ElementType::kUint8) != ElementType::kUint8) {
    fail_input("its input must be an external_source of UINT8");
  }
  const double colours = call.number("output_type", 0, {0, 4});
  if (colours > static_cast<int>(Colours::kGrey)) {
    fail_input("output_type={} is not supported; the choices are RGB, BGR and GRAY",
               colours == 3 ? "YCbCr" : "ANY_DATA");
  }
  if (const auto type = call.type("dtype"); type && *type != ElementType::kUint8) {
    fail_input("dtype={} is not supported; decode to UINT8 and cast", element_type_name(*type));
  }
  const bool is_newer = call.node().operation.starts_with("experimental.");
  const Decoder decoder{
      .input = *files.input,
      .colours = static_cast<Colours>(static_cast<int>(colours)),
      .applies_exif = call.flag("adjust_orientation", is_newer || call.options().applies_exif),
      .uses_fast_idct = call.flag("use_fast_idct", false)};
  return {.type = ElementType::kUint8, .rank = 3, .apply = decoder, .decoded_input = files.input};
}

Operator make_constant(Call& call) {
  call.expect_inputs(0);
  const auto floats = call.numbers("fdata", kAnyNumbers);
  const auto integers = call.numbers("idata", kAnyNumbers);
  if (floats.has_value() == integers.has_value()) fail_input("it takes one of `fdata` and `idata`");
  std::vector<double> numbers = floats ? *floats : *integers;
  const ElementType own_type = floats ? ElementType::kFloat32 : ElementType::kInt32;
  const ElementType type = call.type("dtype").value_or(own_type);
  for (double& number : numbers) number = cast_element(type, number);

  Extents extents = {std::ssize(numbers)};
  if (const auto shape = call.numbers("shape", {0, kMostConstants, 0, kAxes})) {
    extents.assign(shape->begin(), shape->end());
  }
  const int64_t count = element_count(extents);
  if (count > kMostConstants || (numbers.size() != 1 && std::ssize(numbers) != count)) {
    fail_input("{} numbers cannot fill the shape {}", numbers.size(), describe(extents));
  }
  numbers.resize(count, double{numbers[0]});
  Value value =
      tensor_at(call.add_constants(numbers), type, extents, call.text("layout").value_or(""));
  return {.type = type, .rank = value.rank(), .constant = std::move(value)};
}

}  // namespace plimsoll::dali
