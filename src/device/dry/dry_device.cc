#include "device/dry/dry_device.h"

#include "base/error.h"

namespace plimsoll {
namespace {

class DryMapper final : public PageMapper {
 public:
  // Not null, since a null pointer means that an operation has no such input.
  std::byte* reserve_addresses(int64_t /*bytes*/) override {
    return reinterpret_cast<std::byte*>(kMappingBytes);
  }
  void release_addresses(std::byte* /*base*/, int64_t /*bytes*/) override {}
  bool map(std::byte* /*address*/, int64_t /*bytes*/) override { return true; }
  void unmap(std::byte* /*address*/, int64_t /*bytes*/) override {}
};

class DryStream final : public Stream {
 public:
  void launch(const Batch& batch, bool /*repeatable*/,
              const std::function<void(StepExtent)>& issue) override {
    if (batch.tokens.empty()) return;
    issue({static_cast<int>(batch.tokens.size()), static_cast<int>(batch.picks.size())});
  }
  void wait(std::vector<PickResult>& results) override { results.clear(); }

  void run(const EmbedOp& /*op*/) override {}
  void run(const LinearOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const AttentionOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const DeltaOp& /*op*/, std::byte* /*workspace*/) override {}
  void run(const GatherOp& /*op*/) override {}
  void run(const PickOp& /*op*/, std::byte* /*workspace*/) override {}

  void copy(std::byte* /*to*/, const std::byte* /*from*/, int64_t /*bytes*/) override {}
  void upload(std::byte* /*to*/, std::span<const std::byte> /*from*/) override {}
  void download(std::span<std::byte> /*to*/, const std::byte* /*from*/) override {}

  HardwareLimits measure_limits(std::span<const std::byte> /*readable*/,
                                std::span<std::byte> /*writable*/) override {
    return {};
  }
};

class DryDevice final : public Device {
 public:
  explicit DryDevice(const Sizing& sizing) : sizing_(sizing) {}

  const Sizing& sizing() const override { return sizing_; }
  PageMapper& mapper() override { return mapper_; }
  PageMapper& host_mapper() override { return mapper_; }

  std::unique_ptr<WeightWriter> open_writer() override {
    fail(ErrorKind::kInternal, "a dry run reads no weights");
  }
  std::unique_ptr<Stream> open_stream(const StreamSpec& /*spec*/, std::byte* /*storage*/) override {
    return std::make_unique<DryStream>();
  }

 private:
  const Sizing& sizing_;
  DryMapper mapper_;
};

}  // namespace

std::unique_ptr<Device> open_dry_device(const Sizing& sizing) {
  return std::make_unique<DryDevice>(sizing);
}

}  // namespace plimsoll
