#pragma once

// A pipeline as its file describes it, before anything is checked.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll::dali {

struct Argument {
  std::string name;
  std::vector<double> numbers;
  std::vector<std::string> texts;
  std::optional<int> node;  // whose result it is
};

struct Node {
  std::string operation;  // as Python spells it after `fn.`
  std::string name;
  std::string file;  // of the Python source that made it, if that is recorded
  int64_t line = 0;
  std::vector<int> inputs;
  std::vector<Argument> arguments;
};

struct GraphOutput {
  std::string name;
  int node = 0;
  int64_t type_code = -1;  // -1 unless declared
  int64_t rank = -1;
};

struct Graph {
  std::vector<Node> nodes;  // each after those that it reads
  std::vector<GraphOutput> outputs;
  int batch_size = 0;
};

// From what DALI's Pipeline.serialize() writes. Throws kInvalidInput.
Graph read_graph(std::string_view serialized);

}  // namespace plimsoll::dali
