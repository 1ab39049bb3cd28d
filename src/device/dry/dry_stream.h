#pragma once

#include "device/device.h"

namespace plimsoll {

// Issues each step, and does none of its operations.
class DryStream : public Stream {
 public:
  void launch(const Batch& batch, bool /*repeatable*/,
              const std::function<void(StepExtent)>& issue) override {
    if (batch.tokens.empty()) return;
    issue({static_cast<int>(batch.tokens.size()), static_cast<int>(batch.picks.size())});
  }
  void wait(std::vector<PickResult>& results) override { results.clear(); }

  void run(const EmbedOp& /*op*/) override {}
  void run(const LinearOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const ExpertsOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const AttentionOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const DeltaOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const GatherOp& /*op*/) override {}
  void run(const PickOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const SumOp& /*op*/) override {}
  void run(const JoinColumnsOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const SendOp& /*op*/) override {}
  void run(const ReceiveOp& /*op*/) override {}
  void run(const PatchifyOp& /*op*/) override {}
  void run(const AddPositionsOp& /*op*/) override {}
  void run(const NormOp& /*op*/) override {}
  void run(const GeluOp& /*op*/) override {}
  void run(const MoveRowsOp& /*op*/) override {}
  void run(const PatchAttentionOp& /*op*/, std::byte* /*workspace*/) override {}

  bool is_dry() const override { return true; }
  void copy(std::byte* /*to*/, const std::byte* /*from*/, int64_t /*bytes*/) override {}
  void upload(std::byte* /*to*/, std::span<const std::byte> /*from*/) override {}
  void download(std::span<std::byte> /*to*/, const std::byte* /*from*/) override {}

  HardwareLimits measure_limits(std::span<const std::byte> /*readable*/,
                                std::span<std::byte> /*writable*/) override {
    return {};
  }
};

}  // namespace plimsoll
