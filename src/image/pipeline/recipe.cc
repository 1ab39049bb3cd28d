// Lays out a plan's memory, and runs it.

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "image/jpeg_rows.h"
#include "image/pipeline/plan.h"
#include "image/resample.h"

namespace plimsoll::dali {
namespace {

constexpr int64_t kErrorMessageBytes = 2 * kKiB;

int64_t row_bytes(const Picture& picture) {
  return int64_t{picture.size.width} * picture.channels();
}

// The latest rows of a JPEG, which stay in the cache from their decoding to their use.
class JpegStream final : public RowStream {
 public:
  JpegStream(const Picture& picture, std::byte* ring, int ring_rows)
      : rows_(picture.file, {.is_grey = picture.is_grey,
                             .uses_fast_idct = picture.uses_fast_idct,
                             .needs_end_marker = true}),
        ring_(ring),
        ring_rows_(ring_rows),
        row_bytes_(row_bytes(picture)) {}

  const std::byte* row(int y) override {
    for (; ready_rows_ <= y; ++ready_rows_) {
      rows_.read(reinterpret_cast<uint8_t*>(slot(ready_rows_)));
    }
    return slot(y);
  }

  // Damage counts also in rows that nothing reads.
  void finish() {
    row(rows_.size().height - 1);
    rows_.finish();
  }

 private:
  std::byte* slot(int y) const { return ring_ + y % ring_rows_ * row_bytes_; }

  image::JpegRows rows_;
  std::byte* ring_;
  int ring_rows_;
  int64_t row_bytes_;
  int ready_rows_ = 0;
};

void decode_whole(const Picture& picture, std::byte* to) {
  if (picture.format == ImageFormat::kJpeg) {
    return JpegStream(picture, to, picture.size.height).finish();
  }
  auto* const pixels = reinterpret_cast<uint8_t*>(to);
  decode_stored_image(picture.file, std::span(pixels, rgb_bytes(picture.size)));
  for (int64_t index = 0; picture.is_grey && index < picture.size.pixels(); ++index) {
    pixels[index] = grey_level(pixels + index * kRgbPixelBytes);
  }
}

bool starts_from(const Write& write, const Picture& picture) {
  const Grid& source = write.pass.source;
  return source.space == Grid::Space::kBuffer && source.index == picture.buffer;
}

PictureStrides picture_strides(const Grid& grid) {
  return {grid.strides[kY], grid.strides[kX], grid.strides[kChannel]};
}

bool fits_picture_pass(const Write& write) {
  return write.result.space == Grid::Space::kOutput && std::ranges::min(write.pass.extents()) > 0 &&
         write.pass.steps.size() <= kMostElementSteps &&
         std::ranges::all_of(write.pass.steps, [](const Step& step) {
           return step.operand.space == Grid::Space::kConstants;
         });
}

PicturePass picture_pass(const Write& write) {
  PicturePass pass{.y = write.pass.axes[kY],
                   .x = write.pass.axes[kX],
                   .result_type = write.result.type,
                   .result_strides = picture_strides(write.result)};
  if (write.pass.reverses_channels) std::ranges::reverse(pass.source_channels);
  for (const Step& step : write.pass.steps) {
    pass.steps[pass.step_count++] = {step.kind, step.type, step.operand.first,
                                     picture_strides(step.operand)};
  }
  return pass;
}

class PlannedRecipe final : public Recipe {
 public:
  explicit PlannedRecipe(Plan::Parts parts) : parts_(std::move(parts)) {
    for (const Picture& picture : parts_.pictures) {
      const Write* const reader = readers_.emplace_back(streaming_reader(picture));
      if (reader != nullptr) {
        parts_.buffer_bytes[picture.buffer] = ring_rows(*reader) * row_bytes(picture);
      }
      heap_bytes_ = std::max(heap_bytes_, picture.heap_bytes + kErrorMessageBytes);
    }
    for (const int64_t bytes : parts_.buffer_bytes) {
      buffer_offsets_.push_back(buffers_bytes_);
      buffers_bytes_ += round_up(bytes, image::kWorkAlignmentBytes);
    }
    for (const auto& stage : parts_.stages) {
      if (const Write* const write = std::get_if<Write>(&stage)) {
        scratch_bytes_ = std::max(scratch_bytes_, write_scratch_bytes(*write));
      }
    }
    fuse();
  }

  const std::vector<TensorShape>& outputs() const override { return parts_.outputs; }
  const FusedSample* fused() const override { return fused_ ? &*fused_ : nullptr; }
  int64_t work_bytes() const override { return buffers_bytes_ + scratch_bytes_; }
  int64_t heap_bytes() const override { return heap_bytes_; }

  void run(std::span<std::byte> work, std::span<std::byte* const> outputs) const override {
    PLIMSOLL_CHECK(std::ssize(work) >= work_bytes() && outputs.size() == parts_.outputs.size());
    const Addresses addresses{parts_.constants.data(), work.data(), buffer_offsets_, outputs};
    const auto buffer_of = [&](const Picture& picture) {
      return work.data() + buffer_offsets_[picture.buffer];
    };
    for (size_t index = 0; index < readers_.size(); ++index) {
      const Picture& picture = parts_.pictures[index];
      if (readers_[index] == nullptr) decode_whole(picture, buffer_of(picture));
    }
    std::byte* const scratch = work.data() + buffers_bytes_;
    for (const auto& stage : parts_.stages) {
      const Write* const write = std::get_if<Write>(&stage);
      if (write == nullptr) {
        run_statistic(std::get<Statistic>(stage), addresses);
      } else if (const auto found = std::ranges::find(readers_, write); found == readers_.end()) {
        run_write(*write, addresses, scratch, nullptr);
      } else {
        const Picture& picture = parts_.pictures[found - readers_.begin()];
        JpegStream stream(picture, buffer_of(picture), ring_rows(*write));
        run_write(*write, addresses, scratch, &stream);
        stream.finish();
      }
    }
  }

 private:
  static int ring_rows(const Write& reader) { return image::window_pixels(reader.pass.axes[kY]); }

  // Null unless one pass alone reads the picture, and can as it is decoded.
  const Write* streaming_reader(const Picture& picture) const {
    if (picture.format != ImageFormat::kJpeg || picture.is_addressed) return nullptr;
    const Write* reader = nullptr;
    for (const auto& stage : parts_.stages) {
      const Write* const write = std::get_if<Write>(&stage);
      if (write == nullptr || !starts_from(*write, picture)) continue;
      if (reader != nullptr) return nullptr;
      reader = write;
    }
    return reader;
  }

  void fuse() {
    if (parts_.pictures.size() != 1) return;
    const Picture& picture = parts_.pictures[0];
    if (picture.is_grey || picture.is_addressed) return;
    FusedSample sample{picture.file, picture.size};
    for (const auto& stage : parts_.stages) {
      const Write* const write = std::get_if<Write>(&stage);
      if (write == nullptr || !starts_from(*write, picture) || !fits_picture_pass(*write)) return;
      sample.passes.push_back(picture_pass(*write));
    }
    fused_ = std::move(sample);
  }

  Plan::Parts parts_;
  std::vector<const Write*> readers_;  // of each picture that is streamed
  std::vector<int64_t> buffer_offsets_;
  int64_t buffers_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  int64_t heap_bytes_ = 0;
  std::optional<FusedSample> fused_;
};

}  // namespace

std::unique_ptr<Recipe> make_recipe(Plan::Parts parts) {
  return std::make_unique<PlannedRecipe>(std::move(parts));
}

}  // namespace plimsoll::dali
