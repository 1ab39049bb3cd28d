#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/operations.h"
#include "device/picture_decoder.h"
#include "device/sizing.h"
#include "memory/page_mapper.h"

namespace plimsoll {

// The rows and picks to compute. A device may pad the batch's own counts, but never past the next
// power of two or its limits.
struct StepExtent {
  int rows = 0;
  int picks = 0;
};

struct HardwareLimits {
  double read_bytes_per_second = 0;
  double flops = 0;  // in bf16 products with fp32 sums
};

// One model's queue of work on a device, used by one thread at a time. Work runs in order. A
// stream takes no device memory: each operation is given the workspace that Sizing asks for,
// aligned to 256 bytes and holding anything.
class Stream {
 public:
  virtual ~Stream() = default;

  // Queues one step. `issue` calls the operations below, which see `batch`. If `repeatable`, it
  // issues the same calls whenever the extent is the same, so a device may replay a recording
  // instead. A batch without rows is not issued, but still has to be waited for.
  virtual void launch(const Batch& batch, bool repeatable,
                      const std::function<void(StepExtent)>& issue) = 0;
  // Waits for the oldest launched step, and gives one result for each of its picks. At most
  // DeviceTraits::steps_in_flight steps are launched and not yet waited for.
  virtual void wait(std::vector<PickResult>& results) = 0;
  // Whether wait() would return at once.
  virtual bool has_finished_step() { return true; }

  virtual void run(const EmbedOp& op) = 0;
  virtual void run(const LinearOp& op, std::byte* workspace) = 0;
  virtual void run(const ExpertsOp& op, std::byte* workspace) = 0;
  virtual void run(const AttentionOp& op, std::byte* workspace) = 0;
  virtual void run(const DeltaOp& op, std::byte* workspace) = 0;
  virtual void run(const GatherOp& op) = 0;
  virtual void run(const PickOp& op, std::byte* workspace) = 0;

  // On a device that has joined its replica's others.
  virtual void run(const SumOp& op) = 0;
  virtual void run(const JoinColumnsOp& op, std::byte* workspace) = 0;
  virtual void run(const SendOp& op) = 0;
  virtual void run(const ReceiveOp& op) = 0;

  // Queues operations that need no batch, ahead of the next step. That step's end is theirs too.
  // `is_warm_up` has what their kernels take measured.
  virtual void queue_apart(bool /*is_warm_up*/, const std::function<void()>& issue) { issue(); }

  virtual void run(const PatchifyOp& op) = 0;
  virtual void run(const AddPositionsOp& op) = 0;
  virtual void run(const NormOp& op) = 0;
  virtual void run(const GeluOp& op) = 0;
  virtual void run(const MoveRowsOp& op) = 0;
  virtual void run(const PatchAttentionOp& op, std::byte* workspace) = 0;

  // Within the device, inside or outside a step.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // These wait for all queued work and for the transfer.
  virtual void upload(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;

  // Times the hardware for a fraction of a second, reading the one range and writing the other.
  virtual HardwareLimits measure_limits(std::span<const std::byte> readable,
                                        std::span<std::byte> writable) = 0;

  // Whether nothing reads what is uploaded, so that it need not be made.
  virtual bool is_dry() const { return false; }

  // Foreign bytes on the device: what was measured around the calls that load kernels or record.
  virtual int64_t measured_kernels_bytes() const { return 0; }
};

// A rectangle of a coded matrix, and how it lies in a writer's buffer: row-major GroupScales, then
// row-major codes of one byte each.
struct CodedArea {
  static constexpr int kColumnGranule = 128;

  int first_row = 0;
  int row_count = 0;
  int first_column = 0;  // a multiple of kColumnGranule
  int column_count = 0;  // too, unless the area ends with the rows

  constexpr int row_groups(WeightFormat format) const {
    return (column_count + group_columns(format) - 1) / group_columns(format);
  }
  constexpr int64_t codes_offset_bytes(WeightFormat format) const {
    return (int64_t{sizeof(GroupScale)} * row_count * row_groups(format) + 15) / 16 * 16;
  }
  constexpr int64_t bytes(WeightFormat format) const {
    return codes_offset_bytes(format) + int64_t{row_count} * column_count;
  }
};

// Carries weights to the device, packing them on the way. Each loader thread has its own, and
// several may write different parts of one matrix at once. What they write is in place on return.
class WeightWriter {
 public:
  virtual ~WeightWriter() = default;

  // Host memory of DeviceTraits::staging_bytes.
  virtual std::span<Bf16> buffer() = 0;
  // Stores rows that lie row-major at the start of buffer(). It quantises them, by
  // quantise_math.h, for kInt4Compact, kInt8Group128 and kFp8Group128. If the matrix rounds its
  // inputs, the whole row's extremes give every group its scale.
  virtual void write(const Matrix& matrix, int first_row, int row_count) = 0;
  // Stores codes and scales from buffer(), with no loss. Columns are counted in their stored order.
  virtual void write_coded(const Matrix& matrix, const CodedArea& area) = 0;
  // For a reordered matrix. buffer() has an int32_t for each stored column: the input that it
  // meets.
  virtual void write_column_order(const Matrix& matrix) = 0;
};

// A CPU, a GPU, or a dry stand-in that only counts. It outlives all that it opens.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Sizing& sizing() const = 0;
  virtual PageMapper& mapper() = 0;
  // Host memory that the device reads and writes at the same addresses, for weights.
  virtual PageMapper& host_mapper() = 0;

  virtual std::unique_ptr<WeightWriter> open_writer() = 0;
  // `storage` has StreamFootprint::storage_bytes. It is mapped from a launch until no step is in
  // flight, and may be unmapped and lose its contents in between.
  virtual std::unique_ptr<Stream> open_stream(const StreamSpec& spec, std::byte* storage) = 0;
  // Throws kNotFound, with a reason that can follow "since", where there is no such hardware.
  virtual std::unique_ptr<PictureDecoder> open_picture_decoder();

  // On a replica's first rank: the bytes by which all of its ranks find each other.
  virtual std::string open_meeting(const Split& split);
  // Returns once all have joined, and each kind of collective has run in `scratch`, so that what
  // libraries take lazily is taken. Streams that are opened later can run them.
  virtual void join(const Shard& shard, const std::string& meeting, std::span<std::byte> scratch);
};

}  // namespace plimsoll
