#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/pipelines/pipeline_service.h"
#include "server/repository/repository_options.h"

namespace inference {
class ModelConfig;
}

namespace plimsoll {

// An empty version stands for the highest one that is loaded.
struct ModelId {
  std::string name;
  std::string version;
};

struct PortMetadata {
  std::string name;
  ElementType type = ElementType::kUint8;
  std::vector<int64_t> shape;  // -1 is any size, and stands first for the batch
};

struct ModelMetadata {
  std::string name;
  std::vector<std::string> versions;
  std::string platform;
  std::vector<PortMetadata> inputs;
  std::vector<PortMetadata> outputs;
};

struct IndexEntry {
  std::string name;
  std::string version;  // empty, like the state, for a model that was never loaded
  std::string state;    // "READY" or "UNAVAILABLE"
  std::string reason;
};

struct TimeTotal {
  int64_t count = 0;
  int64_t ns = 0;
};

struct BatchStatistics {
  int batch_size = 0;
  TimeTotal compute_input, compute_infer, compute_output;
};

enum class FailureReason { kRejected, kCanceled, kBackend, kOther };
inline constexpr int kFailureReasonCount = static_cast<int>(FailureReason::kOther) + 1;

inline constexpr auto kQuantiles = std::to_array<double>({0.5, 0.9, 0.95, 0.99, 0.999});
using QuantilesUs = std::array<double, kQuantiles.size()>;  // NaN without recent requests

struct RecentLatencies {
  QuantilesUs request, queue, compute;
};

// Moving a sample in and out is part of computing it, so compute_input and compute_output count
// requests and no time.
struct ModelStatistics {
  std::string name;
  std::string version;
  int64_t last_inference_ms = 0;  // since the epoch
  int64_t inference_count = 0;
  int64_t execution_count = 0;
  TimeTotal success, fail, queue, compute_input, compute_infer, compute_output;
  std::vector<BatchStatistics> batches;
  std::array<int64_t, kFailureReasonCount> failures{};  // by FailureReason
  int pending_count = 0;
  std::optional<RecentLatencies> recent;  // with RepositoryOptions::keeps_summaries
};

// As the client sent it: the Repository checks the type, the shape and the length.
struct InferInput {
  std::string name;
  std::string datatype;
  std::vector<int64_t> shape;
  std::string_view bytes;
};

struct InferRequest {
  ModelId model;
  std::vector<InferInput> inputs;
  std::vector<std::string> outputs;  // empty: all
  std::shared_ptr<void> input_owner;
  int64_t timeout_us = 0;
};

struct InferOutput {
  std::string name;
  TensorView tensor;
};

struct InferResult {
  std::optional<Error> error;
  ModelId model;                     // with the version that answered
  std::vector<InferOutput> outputs;  // in the order that they were asked for
  std::shared_ptr<void> output_owner;
};

// Triton's model repository, whatever the protocol. Any thread may call it. An unknown model or
// version throws kNotFound, and one that is not ready kUnavailable.
class Repository {
 public:
  // Loads what the options ask for. `service` outlives it.
  Repository(PipelineService& service, RepositoryOptions options);
  ~Repository();

  PipelineService& service() const;

  // These are quick, so a network thread may call them.
  bool is_live() const;
  bool is_ready() const;
  bool is_ready(const ModelId& model) const;  // never throws
  static const std::vector<std::string>& extensions();
  ModelMetadata metadata(const ModelId& model) const;
  std::shared_ptr<const inference::ModelConfig> config(const ModelId& model) const;
  // With an empty name, of every model; with an empty version, of every version.
  std::vector<ModelStatistics> statistics(const ModelId& model) const;
  // Throws, or calls `done` as ServedPipeline::submit() does.
  PipelineTicket infer(InferRequest request, std::function<void(InferResult)> done);

  // These read files or wait, so they run in turn on the Repository's own thread, which then calls
  // `done`, also when the Repository ends. They throw kOverloaded if too many are waiting.
  using Done = std::function<void(std::optional<Error>)>;
  void index(bool only_ready,
             std::function<void(std::optional<Error>, std::vector<IndexEntry>)> done);
  void load(std::string name, std::optional<std::string> config_json, Done done);
  void unload(std::string name, Done done);

  // From now on infer() throws kUnavailable, and is_ready() is false.
  void start_draining();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
