#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "device/picture_pass.h"
#include "image/pixels.h"

namespace plimsoll {

// A sample whose every output is one pass over one decoded picture.
struct FusedSample {
  std::string_view file;
  ImageSize size;                   // as it is stored, and as the passes read it
  std::vector<PicturePass> passes;  // one for each output
};

// What a pipeline does with one sample, settled from headers alone. It points into the sample's
// bytes and into the pipeline.
class Recipe {
 public:
  virtual ~Recipe() = default;

  virtual const std::vector<TensorShape>& outputs() const = 0;
  // Null where only run() can make the outputs.
  virtual const FusedSample* fused() const = 0;

  virtual int64_t work_bytes() const = 0;
  // The most that run() allocates by itself.
  virtual int64_t heap_bytes() const = 0;
  // On this thread. `work` is aligned to 64 bytes and holds anything; each output is aligned for
  // its type. A damaged file throws kInvalidInput, with a message that can follow "Image 2: ".
  virtual void run(std::span<std::byte> work, std::span<std::byte* const> outputs) const = 0;
};

// An input or an output, as far as it is known without a sample.
struct PipelinePort {
  std::string name;
  std::optional<ElementType> type;
  std::optional<int> rank;
};

struct PipelineOptions {
  // Whether `decoders.image` turns a picture upright, as DALI's newer decoder does.
  bool applies_exif = false;
  int64_t most_image_pixels = 0;  // 0: any number
  std::chrono::milliseconds python_time_limit = std::chrono::seconds(60);
};

// A DALI pipeline, checked and with its constants folded. Any thread may use it.
class Pipeline {
 public:
  // From a serialized pipeline or from Python source, whichever the file holds. What is not
  // supported throws kInvalidInput, and is named with its line.
  static std::shared_ptr<const Pipeline> load(const std::filesystem::path& file,
                                              const PipelineOptions& options);
  virtual ~Pipeline() = default;

  virtual const std::vector<PipelinePort>& inputs() const = 0;
  virtual const std::vector<PipelinePort>& outputs() const = 0;
  virtual int declared_batch_size() const = 0;  // 0 if there is none
  // Whether it decodes with device="mixed", and its samples can be fused.
  virtual bool can_use_gpu() const = 0;
  // The operands of the ElementSteps of all its samples.
  virtual std::span<const double> constants() const = 0;
  virtual int64_t held_bytes() const = 0;

  // `sample` has a tensor for each input, with no batch axis. Throws as Recipe::run() does.
  virtual std::unique_ptr<Recipe> prepare(std::span<const TensorView> sample) const = 0;
};

}  // namespace plimsoll
