#pragma once

// What the rest of the program knows of GPUs. The code behind it is a plug-in, loaded at run time,
// so the program starts where there are no CUDA libraries.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "memory/usage_probe.h"

namespace plimsoll {

struct GpuCard {
  std::string name;
  int64_t total_bytes = 0;
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  std::string bus_id;  // "0000:1b:00.0", the same in every process; empty for an assumed card
  bool multiplies_fp8 = false;  // it has Hopper's instructions, and they are in use
  int index = 0;                // among those that CUDA_VISIBLE_DEVICES allows
};

// Of the whole card, as nvidia-smi shows them. What the driver does not tell is left empty.
struct GpuReadings {
  std::string uuid;
  std::optional<double> utilization;  // from 0 to 1
  std::optional<int64_t> used_bytes;
  std::optional<int64_t> total_bytes;
  std::optional<double> power_watts;
  std::optional<double> power_limit_watts;
  std::optional<double> energy_joules;  // since the driver was loaded
};

enum class ContextKind {
  kPrivate,  // it disturbs no other library
  kPrimary,  // the one that NCCL works in, for a process that is a rank and nothing else
};

// One GPU. Until open() it has no context and costs the GPU nothing.
class Gpu : public UsageProbe {
 public:
  virtual const GpuCard& card() const = 0;
  virtual GpuReadings readings() const = 0;

  // False where process_bytes() is only the fall in the card's free memory, which a neighbour moves
  // too. Known once a context is open.
  virtual bool sees_own_process() const = 0;
  // Creates a context, which ends with the Device.
  virtual std::unique_ptr<Device> open_with(ContextKind kind) = 0;
  std::unique_ptr<Device> open() { return open_with(ContextKind::kPrivate); }
};

struct GpuSearch {
  std::unique_ptr<Gpu> gpu;
  bool hardware_is_present = false;
  std::string problem;  // without a gpu: why, and how to mend it
  int visible_count = 0;
};

// One of the GPUs that CUDA_VISIBLE_DEVICES allows.
GpuSearch find_gpu(int index = 0);

struct GpuUsage {
  int index = 0;  // as nvidia-smi counts
  std::string name;
  std::string bus_id;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;
  std::vector<MemoryHolder> holders;
};

struct GpuSurvey {
  std::vector<GpuUsage> gpus;
  std::string problem;  // why GPUs that are present cannot be listed
};

// Every GPU of the machine and who holds its memory. It takes none itself.
GpuSurvey survey_gpus();

// A well-known card by its name, such as "H100" or "rtx 4090". Throws with the
// names that it knows.
GpuCard known_gpu_card(const std::string& name);
// Stands in where no card is named.
GpuCard default_gpu_card();

std::unique_ptr<Sizing> make_gpu_sizing(const GpuCard& card);

}  // namespace plimsoll
