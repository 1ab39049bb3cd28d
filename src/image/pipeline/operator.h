#pragma once

// An operator reads its arguments once, at load, and leaves a function for each sample.

#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>

#include "image/pipeline/graph.h"
#include "image/pipeline/plan.h"

namespace plimsoll::dali {

inline constexpr int64_t kMostConstants = int64_t{1} << 24;

// What each number of an argument, and their count, must lie within.
struct Bounds {
  double least = -std::numeric_limits<float>::max();
  double most = std::numeric_limits<float>::max();
  int64_t fewest_numbers = 1;
  int64_t most_numbers = 1;
};

inline constexpr Bounds kAnyNumbers{.most_numbers = std::numeric_limits<int64_t>::max()};

// An argument that may differ from sample to sample.
struct Parameter {
  std::string name;
  Bounds bounds;
  std::optional<Value> fixed;
  int node = 0;  // that gives it otherwise
};

struct Sample {
  Plan& plan;
  std::span<const TensorView> inputs;
  std::span<const Value> values;  // of the nodes so far
  int64_t most_image_pixels = 0;

  const Value& value(const Parameter& parameter) const;
  // Throws if they are out of bounds.
  std::span<const double> numbers(const Parameter& parameter) const;
  double number(const std::optional<Parameter>& parameter, double fallback) const;
};

struct Operator {
  std::optional<ElementType> type;
  std::optional<int> rank;
  std::function<Value(const Sample&)> apply;
  std::optional<Value> constant;  // in place of `apply`
  std::optional<int> input;       // of the pipeline, if it is one
  std::optional<int> decoded_input;
};

// A node's inputs and arguments. Each getter throws if its argument is of the wrong kind.
class Call {
 public:
  Call(const Node& node, std::span<const Operator> earlier, std::vector<double>& constants,
       const PipelineOptions& options);

  const Node& node() const { return node_; }
  const PipelineOptions& options() const { return options_; }
  const Operator& operator_at(int node) const { return earlier_[node]; }
  // How many of the pipeline's inputs come before this node.
  int earlier_inputs() const;
  void expect_inputs(size_t count) const;
  // An operator with the type and the rank of the only input, and that input's node.
  std::pair<Operator, int> like_input() const;

  bool has(std::string_view name) const;
  std::optional<std::vector<double>> numbers(std::string_view name, Bounds bounds);
  double number(std::string_view name, double fallback, Bounds bounds = {});
  bool flag(std::string_view name, bool fallback) { return number(name, fallback ? 1 : 0) != 0; }
  std::optional<std::string> text(std::string_view name);
  // The first choice is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  std::optional<ElementType> type(std::string_view name);
  std::optional<Parameter> parameter(std::string_view name, Bounds bounds = {});

  // For hints, which change no result.
  void accept(std::initializer_list<std::string_view> names);
  void refuse_unread() const;

  Grid add_constants(std::span<const double> numbers);
  std::span<const double> constants_of(const Value& constant) const;

 private:
  const Argument* read(std::string_view name);

  const Node& node_;
  std::span<const Operator> earlier_;
  std::vector<double>& constants_;
  const PipelineOptions& options_;
  std::vector<std::string_view> known_names_;
};

// By DALI's number for it. None for -1.
std::optional<ElementType> type_of_code(double code);

// The axes of the pass along which the height and the width lie, once `image` has been given a
// layout and arranged so that they can be resampled.
std::array<int, 2> find_sides(Plan& plan, Value& image);

Operator make_external_source(Call& call);
Operator make_decoder(Call& call);
Operator make_constant(Call& call);
Operator make_resize(Call& call);
Operator make_crop(Call& call);
Operator make_crop_mirror_normalize(Call& call);
Operator make_flip(Call& call);
Operator make_transpose(Call& call);
Operator make_normalize(Call& call);
Operator make_cast(Call& call);
Operator make_arithmetic(Call& call);

}  // namespace plimsoll::dali
