// flip and transpose.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "image/pipeline/operator.h"

namespace plimsoll::dali {

Operator make_flip(Call& call) {
  auto [result, input] = call.like_input();
  if (call.flag("depthwise", false)) fail_input("depthwise=1 is not supported");
  result.apply = [input = input, vertical = call.parameter("vertical"),
                  horizontal = call.parameter("horizontal")](const Sample& sample) {
    Value image = sample.values[input];
    const std::array sides = find_sides(sample.plan, image);
    if (sample.number(vertical, 0) != 0) image.flip(sides[0]);
    if (sample.number(horizontal, 1) != 0) image.flip(sides[1]);
    return image;
  };
  return result;
}

Operator make_transpose(Call& call) {
  auto [result, input] = call.like_input();
  const auto given = call.numbers("perm", {0, kAxes - 1, 1, kAxes});
  if (!given) fail_input("it needs `perm`");
  const std::vector<int> order(given->begin(), given->end());
  std::vector<int> unchanged(order.size());
  std::iota(unchanged.begin(), unchanged.end(), 0);
  if (!std::ranges::is_permutation(order, unchanged)) {
    fail_input("`perm` must name each dimension once");
  }
  const std::string layout = call.text("output_layout").value_or("");
  if (!layout.empty()) check_layout(layout, order.size());
  const auto check_rank = [size = std::ssize(order)](int rank) {
    if (rank != size) fail_input("`perm` has {} numbers for {} dimensions", size, rank);
  };
  if (result.rank) check_rank(*result.rank);
  result.rank = static_cast<int>(order.size());
  result.apply = [input = input, order, layout, check_rank,
                  moves_letters = call.flag("transpose_layout", true)](const Sample& sample) {
    Value value = sample.values[input];
    check_rank(value.rank());
    value.permute(order);
    if (!moves_letters) value.layout = sample.values[input].layout;
    if (!layout.empty()) value.layout = layout;
    return value;
  };
  return result;
}

}  // namespace plimsoll::dali
