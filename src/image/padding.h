#pragma once

#include <string_view>

namespace plimsoll {

// Clients pad the files of a batch with zeros to one length. A whole JPEG never ends in a zero,
// though a file of another format may.
inline std::string_view without_zero_padding(std::string_view jpeg) {
  static constexpr char kZeros[256] = {};
  const auto remove_all = [&](std::string_view zeros) {
    while (jpeg.ends_with(zeros)) jpeg.remove_suffix(zeros.size());
  };
  remove_all({kZeros, sizeof(kZeros)});
  remove_all({kZeros, 1});
  return jpeg;
}

}  // namespace plimsoll
