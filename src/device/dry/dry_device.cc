#include "device/dry/dry_device.h"

#include "base/error.h"
#include "device/dry/dry_stream.h"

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
