#include "device/cpu/coded_kernel_set.h"

#include "device/quantise_math.h"

namespace plimsoll::cpu {

GroupScale fit_range_of_group(WeightFormat format, float lowest, float highest) {
  return fit_range(format, lowest, highest);
}

}  // namespace plimsoll::cpu
