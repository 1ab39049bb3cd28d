#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace plimsoll {

// One key of a YAML file's top level.
struct YamlEntry {
  std::string key;
  size_t line = 0;
  Json value;  // with the types that YAML 1.1 gives
  // A scalar, or the scalars of a list, as they were written: 1.10 can be a name, and 007 a key.
  std::vector<std::string> words;
};

// Errors name the file and the line, and quote no value.
std::vector<YamlEntry> read_yaml_file(const std::string& path);

}  // namespace plimsoll
