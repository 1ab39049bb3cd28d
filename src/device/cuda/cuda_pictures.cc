#include "device/cuda/cuda_pictures.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "device/cuda/hardware_jpeg.h"
#include "device/cuda/picture_kernels.h"
#include "device/picture_layout.h"
#include "device/scan_walk.h"

namespace plimsoll::gpu {
namespace {

constexpr const char* kDoing = "decoding pictures";

struct Slot {
  DevicePicture* picture;
  BaselineJpeg jpeg;
  PictureLayout layout;
  std::byte* scratch = nullptr;
  std::byte* staging = nullptr;

  void place(const SlotMemory& memory, int64_t index) {
    scratch = memory.scratch + index * memory.each.scratch_bytes;
    staging = memory.staging + index * memory.each.staging_bytes;
  }

  int* verdict() const { return reinterpret_cast<int*>(staging + layout.verdict_offset_bytes); }

  JpegPlanes planes() const {
    JpegPlanes planes{picture->file, {}, layout.row_bytes};
    for (int plane = 0; plane < jpeg.plane_count; ++plane) {
      planes.planes[plane] =
          reinterpret_cast<uint8_t*>(scratch + layout.plane_offsets_bytes[plane]);
    }
    return planes;
  }

  PlanarPicture decoded() const {
    const auto [luma, blue, red] = planes().planes;
    return {.luma = luma,
            .blue = blue,
            .red = red,
            .luma_row_bytes = layout.row_bytes[0],
            .chroma_row_bytes = layout.row_bytes[1],
            .chroma_width = jpeg.plane_width(1),
            .chroma_height = jpeg.plane_height(1),
            .halves_x = jpeg.chroma_step_x == 2,
            .halves_y = jpeg.chroma_step_y == 2};
  }
};

Slot slot_for(DevicePicture& picture) {
  const std::optional<BaselineJpeg> jpeg = read_baseline_jpeg(picture.file);
  if (!jpeg) fail(ErrorKind::kInternal, "a file that is no baseline JPEG was given to the GPU");
  return {&picture, *jpeg, {*jpeg, std::ssize(picture.file), std::ssize(picture.constants)}};
}

class CudaPictureDecoder final : public PictureDecoder {
 public:
  explicit CudaPictureDecoder(const Context& context)
      : context_(context),
        stream_(context),
        check_stream_(context),
        checked_(context, cudaEventDisableTiming),
        finished_(context, cudaEventDisableTiming | cudaEventBlockingSync),
        hardware_(context) {}

  int width() const override { return std::min(hardware_.core_count(), kMostDecoderWidth); }

  void run(std::span<DevicePicture> pictures, const SlotMemory& memory) override {
    PLIMSOLL_CHECK(std::ssize(pictures) <= memory.count && memory.count <= width());
    const Context::Current current(context_);
    std::vector<Slot> slots;
    for (DevicePicture& picture : pictures) slots.push_back(slot_for(picture));
    // The slowest starts first.
    std::ranges::sort(slots, std::greater(),
                      [](const Slot& slot) { return slot.picture->file.size(); });
    try {
      for (size_t index = 0; index < slots.size(); ++index) {
        PLIMSOLL_CHECK(memory.each.covering(slots[index].layout.need) == memory.each);
        slots[index].place(memory, static_cast<int64_t>(index));
        stretch_slots(slots[index], memory);
      }
      // Staging would come first, but the hardware can work meanwhile.
      if (!queue_decoding(slots)) return wait();
      queue_checks(slots);
      for (const Slot& slot : slots) queue_passes(slot);
      wait();
    } catch (const Error&) {
      // The caller will hand the results' memory to the CPU.
      cudaStreamSynchronize(check_stream_.get());
      cudaStreamSynchronize(stream_.get());
      throw;
    }
    for (const Slot& slot : slots) slot.picture->is_done = *slot.verdict() == 1;
  }

 private:
  // The driver grows each core's buffers when that core meets a larger picture. Giving a record to
  // all of them at once keeps memory from creeping up for as long as records are being set.
  void stretch_slots(Slot slot, const SlotMemory& memory) {
    const int64_t file_bytes = std::ssize(slot.picture->file);
    const BaselineJpeg& jpeg = slot.jpeg;
    if (file_bytes <= most_file_bytes_ && jpeg.width <= most_width_ && jpeg.height <= most_height_)
      return;
    most_file_bytes_ = std::max(most_file_bytes_, file_bytes);
    most_width_ = std::max(most_width_, jpeg.width);
    most_height_ = std::max(most_height_, jpeg.height);
    std::vector<Slot> copies;
    for (int index = 0; index < memory.count; ++index) {
      slot.place(memory, index);
      copies.push_back(slot);
    }
    std::ignore = queue_decoding(copies);
    wait();
  }

  [[nodiscard]] bool queue_decoding(const std::vector<Slot>& slots) {
    std::vector<JpegPlanes> planes(slots.size());
    std::ranges::transform(slots, planes.begin(), &Slot::planes);
    return hardware_.decode(planes, stream_.get());
  }

  void queue_checks(const std::vector<Slot>& slots) {
    ScanChecks checks;
    for (const Slot& slot : slots) {
      *slot.verdict() = 0;
      if (!stage_scan(slot.jpeg, slot.staging)) continue;
      std::ranges::copy(std::as_bytes(slot.picture->constants),
                        slot.staging + slot.layout.constants_offset_bytes);
      checks.checks[checks.count++] = {slot.staging, slot.scratch, slot.layout.verdict_offset_bytes,
                                       slot.verdict()};
    }
    launch_scan_checks(check_stream_.get(), checks);
    check(cudaEventRecord(checked_.get(), check_stream_.get()), kDoing);
    check(cudaStreamWaitEvent(stream_.get(), checked_.get(), 0), kDoing);
  }

  void queue_passes(const Slot& slot) const {
    const auto* const constants =
        reinterpret_cast<const double*>(slot.scratch + slot.layout.constants_offset_bytes);
    const DevicePicture& picture = *slot.picture;
    for (size_t pass = 0; pass < picture.passes.size(); ++pass) {
      launch_picture_pass(stream_.get(), slot.decoded(), picture.passes[pass], constants,
                          picture.results[pass]);
    }
  }

  void wait() const {
    check(cudaEventRecord(finished_.get(), stream_.get()), kDoing);
    check(cudaEventSynchronize(finished_.get()), kDoing);
  }

  const Context& context_;
  StreamHandle stream_;
  StreamHandle check_stream_;
  EventHandle checked_;
  EventHandle finished_;
  HardwareJpeg hardware_;
  int64_t most_file_bytes_ = 0;
  int most_width_ = 0;
  int most_height_ = 0;
};

}  // namespace

std::unique_ptr<PictureDecoder> open_cuda_picture_decoder(const Context& context) {
  const Context::Current current(context);
  return std::make_unique<CudaPictureDecoder>(context);
}

}  // namespace plimsoll::gpu
