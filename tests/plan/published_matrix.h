#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/quantisation.h"
#include "support/temp_folder.h"

namespace plimsoll {

// A random quantised matrix "m", packed one code at a time as the formats are described.
struct PublishedMatrix {
  struct Tensor {
    std::string dtype;
    std::vector<int64_t> shape;
    std::vector<uint32_t> elements;  // each in its lower bits
  };

  PublishedMatrix(const Coding& coding, int rows, int columns);

  void save(const TempFolder& folder) const;

  std::map<std::string, Tensor> tensors;
  std::vector<float> weights;  // [rows, columns]
};

}  // namespace plimsoll
