#pragma once

// What the command line asks for, as plain data.

#include <optional>
#include <string>
#include <vector>

#include "engine/engine_options.h"
#include "engine/runtime_options.h"
#include "server/server.h"

namespace plimsoll {

struct ModelOptions {
  RuntimeOptions runtime;
  EngineOptions engine;
};

struct ServeOptions {
  ModelOptions model;
  ServerOptions server;
  std::vector<std::string> served_names;  // by default, MODEL as it was typed
  double shutdown_timeout_seconds = 30;
};

struct RunOptions {
  ModelOptions model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::vector<std::string> image_paths;
  std::optional<double> temperature;
  std::optional<int> max_tokens;
};

struct PlanOptions {
  ModelOptions model;
  std::optional<std::string> gpu_name;
  bool json = false;
};

// What is not set depends on the device.
struct BenchOptions {
  ModelOptions model;
  std::optional<int> prompt_count;
  std::optional<int> input_tokens;
  std::optional<int> output_tokens;
  std::optional<int> prefill_tokens;
  std::optional<std::string> workloads;  // instead of those: a list, or "-" for standard input
  bool json = false;
};

struct PsOptions {
  bool json = false;
};

struct StopOptions {
  std::optional<std::string> target;  // a model or a port
  bool all = false;
  double timeout_seconds = 60;
};

}  // namespace plimsoll
