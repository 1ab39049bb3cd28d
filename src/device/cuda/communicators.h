#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/split.h"
#include "device/collectives.h"
#include "device/cuda/context.h"
#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// A rank's ties to the others of its replica, through NCCL, which is opened only now. They last
// until the process ends, since closing them waits for peers that may have gone.
class Communicators {
 public:
  // As Device's functions of these names. The context is the primary one.
  static std::string open_meeting();
  Communicators(const Context& context, const Shard& shard, const std::string& meeting,
                std::span<std::byte> scratch);
  ~Communicators();

  void run(const Queue& queue, const SumOp& op) const;
  void run(const Queue& queue, const JoinColumnsOp& op, std::byte* workspace) const;
  void run(const Queue& queue, const SendOp& op) const;
  void run(const Queue& queue, const ReceiveOp& op) const;

 private:
  struct Parts;

  void warm_up(const Context& context, std::span<std::byte> scratch) const;

  const Shard shard_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll::gpu
