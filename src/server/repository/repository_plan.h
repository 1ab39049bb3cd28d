#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/runtime_options.h"
#include "server/repository/repository_options.h"

namespace plimsoll {

struct PlannedVersion {
  std::string name;
  int64_t number = 0;
  int64_t floor_bytes = 0;  // of the host, if it were served alone
  bool can_use_gpu = false;
};

// Pipelines can do without the GPU, so it has no say in whether they fit.
struct PlannedGpu {
  std::string name;
  int64_t limit_bytes = 0;
  int64_t opening_bytes = 0;

  bool can_open() const { return opening_bytes <= limit_bytes; }
};

struct RepositoryPlan {
  int64_t floor_bytes() const { return program_bytes + pipelines_bytes; }

  // Of the host's memory.
  int64_t limit_bytes = 0;
  int64_t program_bytes = 0;
  int64_t pipelines_bytes = 0;

  std::vector<PlannedVersion> versions;
  std::optional<PlannedGpu> gpu;
  bool fits = false;
  std::string refusal;  // unless it fits
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

// For the models that a server would load at its start; for all, if it would load none. It reads
// them as loading does, which runs their Python.
RepositoryPlan plan_repository(const RuntimeOptions& runtime, RepositoryOptions options,
                               const std::optional<std::string>& gpu_name);

std::string plan_json(const RepositoryPlan& plan);

}  // namespace plimsoll
