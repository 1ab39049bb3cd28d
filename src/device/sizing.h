#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/split.h"
#include "device/collectives.h"
#include "device/expert_operations.h"
#include "device/operations.h"
#include "device/tower_operations.h"

namespace plimsoll {

// What the planner and the scheduler need to know of a kind of device.
struct DeviceTraits {
  std::string name;            // "the CPU", "GPU 0 (NVIDIA H100 80GB HBM3, 79.65 GiB)"
  bool is_host = true;         // its memory is the resident set
  int steps_in_flight = 1;     // 2 where the host can prepare one step while another runs
  int smallest_step_rows = 0;  // a power of two
  int default_step_rows = 0;
  int default_sequences = 0;
  int largest_logit_rows = 0;   // logits are computed for at most this many picks at a time
  int64_t slab_bytes = 0;       // the cache grows and shrinks in pieces of about this size
  int tower_slice_patches = 0;  // a vision tower multiplies at most this many at a time
  int tower_step_patches = 0;   // a step does about the work of so many going through all of it
  int loader_threads = 1;
  int64_t staging_bytes = 0;    // for each loader thread
  bool multiplies_fp8 = false;  // so Matrix::rounds_inputs makes it faster

  // Foreign bytes: what drivers and libraries take by themselves once the device is open.
  int64_t context_bytes = 0;
  int64_t context_opening_bytes = 0;  // the context's brief peak while it is created
  int64_t host_program_bytes = 0;     // libraries and thread stacks in the resident set
};

using CacheShape = std::variant<AttentionShape, DeltaShape>;

struct StreamSpec {
  BatchLimits limits;
  std::vector<CacheShape> cache_groups;  // the layers of a group share one shape
  int layer_count = 0;
  bool use_graphs = true;
};

struct StreamFootprint {
  int64_t storage_bytes = 0;  // device memory for batches, results and slots
  int64_t staging_bytes = 0;  // host memory that the stream takes by itself
  int64_t kernels_bytes = 0;  // an allowance on the device for modules, graphs and handles
};

// The memory that a device's work needs. These are host functions, shared by the real device and
// the dry one, so the plan has no second formula. They ignore addresses but for whether they are
// null, and never fall as rows rise.
class Sizing {
 public:
  virtual ~Sizing() = default;

  virtual const DeviceTraits& traits() const = 0;

  // These throw kInvalidInput for a shape that the device has no kernel for.
  virtual int64_t matrix_bytes(const Matrix& matrix) const = 0;
  virtual StreamFootprint stream_footprint(const StreamSpec& spec) const = 0;
  virtual CollectivesFootprint collectives_footprint(const Split& split) const = 0;

  virtual int64_t workspace_bytes(const LinearOp& op) const = 0;
  virtual int64_t workspace_bytes(const ExpertsOp& op) const = 0;
  virtual int64_t workspace_bytes(const JoinColumnsOp& op) const = 0;
  virtual int64_t workspace_bytes(const AttentionOp& op) const = 0;
  virtual int64_t workspace_bytes(const DeltaOp& op) const = 0;
  virtual int64_t workspace_bytes(const PickOp& op) const = 0;
  virtual int64_t workspace_bytes(const PatchAttentionOp& op) const = 0;
};

}  // namespace plimsoll
