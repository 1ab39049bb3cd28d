#pragma once

// What the command line asks for, as plain data.

#include <optional>
#include <string>
#include <vector>

#include "engine/engine_options.h"
#include "engine/runtime_options.h"
#include "server/grpc/grpc_options.h"
#include "server/repository/repository_options.h"
#include "server/server_options.h"

namespace plimsoll {

struct ModelOptions {
  RuntimeOptions runtime;
  EngineOptions engine;
};

// A repository's ports as they were typed. The endpoints follow from these and from --host and
// --port.
struct PortChoices {
  std::optional<std::string> http_host;
  bool allows_grpc = true;
  std::optional<std::string> grpc_host;
  std::optional<int> grpc_port;
  bool allows_metrics = true;
  std::optional<std::string> metrics_host;
  std::optional<int> metrics_port;
};

struct ServeOptions {
  bool has_model() const { return !model.engine.model.empty(); }
  bool has_repository() const { return !repository.folders.empty(); }
  // Its folders as they were typed.
  std::string repository_name() const {
    std::string name;
    for (const auto& folder : repository.folders)
      name += (name.empty() ? "" : ",") + folder.string();
    return name;
  }

  ModelOptions model;
  ServerOptions server;
  std::vector<std::string> further_models;  // they have the first one's settings
  // By default, MODEL as it was typed. Several models have one each.
  std::vector<std::string> served_names;
  double shutdown_timeout_seconds = 30;

  RepositoryOptions repository;
  PortChoices ports;
  TritonMetricsOptions triton_metrics;
  grpc::GrpcOptions grpc;
  std::optional<Endpoint> grpc_endpoint;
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
  RepositoryOptions repository;  // in place of a language model
  std::optional<std::string> gpu_name;
  std::optional<int> gpu_count;  // whose splits are compared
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
  bool watches = false;
  std::optional<double> interval_seconds;
};

struct StopOptions {
  std::optional<std::string> target;  // a model or a port
  bool all = false;
  double timeout_seconds = 60;
};

}  // namespace plimsoll
