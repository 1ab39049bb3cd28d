#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "image/decode.h"
#include "image/pipeline/pipeline.h"
#include "image/pipeline/value.h"

namespace plimsoll::dali {

struct Picture {
  std::string_view file;
  ImageFormat format = ImageFormat::kJpeg;
  ImageSize size;  // as it is stored
  int64_t heap_bytes = 0;
  bool is_grey = false;
  bool uses_fast_idct = false;
  int buffer = 0;
  bool is_addressed = false;  // by more than the passes that start from it

  int channels() const { return is_grey ? 1 : kRgbPixelBytes; }
};

// Collects what must run for one sample.
class Plan {
 public:
  struct Parts {
    std::span<const double> constants;
    std::vector<Picture> pictures;
    std::vector<std::variant<Write, Statistic>> stages;
    std::vector<int64_t> buffer_bytes;
    std::vector<std::vector<double>> kept;
    std::vector<TensorShape> outputs;
  };

  explicit Plan(std::span<const double> constants) : parts_{constants} {}

  Value decode(Picture picture);
  // Numbers that live as long as the recipe.
  Grid keep(std::vector<double> numbers);
  // Of a constant, or of what keep() was given.
  std::span<const double> numbers(const Value& known) const;

  Grid allocate(ElementType type, Triple extents);
  void add(std::variant<Write, Statistic> stage) { parts_.stages.push_back(std::move(stage)); }

  // Where the value's elements can be read, along its pass's axes. That may take a stage.
  Grid address(const Value& value);
  // The same tensor, in a pass with no steps and no resampling.
  Value settled(const Value& value);
  // `operand` along the axes of `value`, broadcast as NumPy would. Throws if it cannot be.
  Grid operand_for(const Value& value, const Value& operand);

  void add_output(const Value& value, ElementType type);
  void add_output(const TensorView& input);

  std::unique_ptr<Recipe> finish();

 private:
  Parts parts_;
};

std::unique_ptr<Recipe> make_recipe(Plan::Parts parts);

}  // namespace plimsoll::dali
