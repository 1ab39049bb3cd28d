#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "image/pipeline/pipeline.h"

namespace plimsoll {

enum class ModelControl { kNone, kPoll, kExplicit };

struct RepositoryOptions {
  std::vector<std::filesystem::path> folders;
  ModelControl control = ModelControl::kNone;
  std::vector<std::string> startup_models;  // with kExplicit; "*" stands for all
  double poll_seconds = 15;
  bool exits_on_error = true;        // a model that fails to load at start stops the server
  bool has_strict_readiness = true;  // the server is ready only if every model is
  bool completes_configs = true;     // fills a config's gaps from the pipeline
  bool keeps_summaries = false;      // quantiles of latencies, for the metrics
  bool has_gpu = false;              // whether the service's Runtime has one
  PipelineOptions pipeline;
};

}  // namespace plimsoll
