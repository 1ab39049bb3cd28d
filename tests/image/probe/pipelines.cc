#include "image/probe/pipelines.h"

#include <deque>

#include "device/picture_math.h"
#include "image/jpeg_rows.h"
#include "image/pipeline/pipeline.h"
#include "image/probe/guards.h"

namespace plimsoll {
namespace {

std::shared_ptr<const Pipeline> loaded;

Json describe(const std::vector<PipelinePort>& ports) {
  Json described = Json::array();
  for (const PipelinePort& port : ports) {
    described.push_back(
        Json::array({port.name, port.type ? Json(element_type_name(*port.type)) : Json(),
                     port.rank ? Json(*port.rank) : Json()}));
  }
  return described;
}

float resampled(const PicturePass& pass, PixelView picture, int y, int x, int channel) {
  const TapRange rows = tap_range(pass.y, y);
  const TapRange columns = tap_range(pass.x, x);
  double sum = 0;
  double total = 0;
  for (int row = rows.first; row < rows.first + rows.count; ++row) {
    const uint8_t* const pixels =
        picture.data + std::clamp(row, pass.y.first_source, pass.y.last_source) * picture.row_bytes;
    const double row_weight = tap_weight(pass.y, y, row);
    for (int column = columns.first; column < columns.first + columns.count; ++column) {
      const double weight = row_weight * tap_weight(pass.x, x, column);
      const int source = std::clamp(column, pass.x.first_source, pass.x.last_source);
      sum += weight * pixels[source * kRgbPixelBytes + pass.source_channels[channel]];
      total += weight;
    }
  }
  return static_cast<float>(sum / total);
}

// An element at a time, as a GPU reads a pass.
void run_pass(const PicturePass& pass, PixelView picture, std::byte* output) {
  for (int index = 0; index < pass.y.count * pass.x.count * pass.channel_count; ++index) {
    const int channel = index % pass.channel_count;
    const int x = index / pass.channel_count % pass.x.count;
    const int y = index / pass.channel_count / pass.x.count;
    const auto offset = [&](const PictureStrides& strides) {
      return y * strides.y + x * strides.x + channel * strides.channel;
    };
    double value = resampled(pass, picture, y, x, channel);
    for (const ElementStep& step : std::span(pass.steps, pass.step_count)) {
      const int64_t operand = step.first_constant + offset(step.constant_strides);
      value = apply_step(step, value,
                         step.kind == ElementStep::Kind::kCast ? 0 : loaded->constants()[operand]);
    }
    store_element(pass.result_type, value,
                  output + offset(pass.result_strides) * element_bytes(pass.result_type));
  }
}

std::string run_fused(const FusedSample& sample, const std::vector<TensorShape>& shapes) {
  const GuardedBuffer rgb(rgb_bytes(sample.size));
  const PixelView picture{rgb.bytes().data(), sample.size, rgb_bytes({sample.size.width, 1})};
  image::JpegRows rows(sample.file, {});
  for (int y = 0; y < sample.size.height; ++y) rows.read(&rgb.bytes()[y * picture.row_bytes]);
  std::string outputs;
  for (size_t index = 0; index < shapes.size(); ++index) {
    const GuardedBuffer output(shapes[index].bytes());
    run_pass(sample.passes.at(index), picture, std::as_writable_bytes(output.bytes()).data());
    outputs += output.text();
  }
  return outputs;
}

}  // namespace

std::string load_pipeline(const Json& request, Json& reply) {
  loaded.reset();
  const std::string file = request.at("file");
  const PipelineOptions options{request.value("applies_exif", false),
                                request.value("most_pixels", int64_t{0}),
                                std::chrono::milliseconds(request.value("time_limit_ms", 60'000))};
  loaded = Pipeline::load(file, options);
  reply["inputs"] = describe(loaded->inputs());
  reply["outputs"] = describe(loaded->outputs());
  reply["batch_size"] = loaded->declared_batch_size();
  reply["can_use_gpu"] = loaded->can_use_gpu();
  return "";
}

std::string run_pipeline(const Json& request, const std::string& input, Json& reply) {
  std::deque<GuardedBuffer> buffers;
  std::vector<TensorView> sample;
  size_t offset = 0;
  for (const Json& tensor : request.at("inputs")) {
    const size_t bytes = tensor.at("bytes");
    sample.push_back({{tensor.at("type"), tensor.at("shape")},
                      buffers.emplace_back(std::string_view(input).substr(offset, bytes)).text()});
    offset += bytes;
  }
  const std::unique_ptr<Recipe> recipe = loaded->prepare(sample);
  reply["is_fused"] = recipe->fused() != nullptr;
  reply["work_bytes"] = recipe->work_bytes();
  reply["heap_bytes"] = recipe->heap_bytes();
  for (const TensorShape& shape : recipe->outputs()) {
    reply["outputs"].push_back({{"type", shape.type}, {"shape", shape.extents}});
  }
  if (request.value("only_prepare", false)) return "";

  std::vector<std::byte*> outputs;
  for (const TensorShape& shape : recipe->outputs()) {
    outputs.push_back(std::as_writable_bytes(buffers.emplace_back(shape.bytes()).bytes()).data());
  }
  const GuardedBuffer work(recipe->work_bytes());
  measure(reply["peak_bytes"], [&] { recipe->run(std::as_writable_bytes(work.bytes()), outputs); });
  std::string bytes;
  for (size_t index = sample.size(); index < buffers.size(); ++index)
    bytes += buffers[index].text();
  if (recipe->fused() != nullptr && request.value("also_fused", false)) {
    bytes += run_fused(*recipe->fused(), recipe->outputs());
  }
  return bytes;
}

}  // namespace plimsoll
