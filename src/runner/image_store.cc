#include "runner/image_store.h"

#include "base/arithmetic.h"
#include "runner/patch_table.h"

namespace plimsoll {
namespace {

struct Layout {
  Layout(const ImageShape& shape, int text_width, std::byte* base) {
    constexpr int64_t kBoundlessBytes = int64_t{1} << 50;
    const int64_t patch_count = int64_t{shape.most_tokens()} * shape.tower.token_patches();
    Arena arena(base, kBoundlessBytes);
    outputs = arena.take<Bf16>(int64_t{shape.store_rows} * shape.tower.output_count * text_width);
    hidden = arena.take<Bf16>(patch_count * shape.tower.width);
    const int64_t bytes_before_tables = arena.highest_used_bytes();
    patches = arena.take<Patch>(patch_count);
    output_rows = arena.take<int32_t>(shape.most_tokens());
    bytes = arena.highest_used_bytes();
    table_bytes = bytes - bytes_before_tables;
  }

  Layout(const ImageShape& shape, int text_width)
      : Layout(shape, text_width, reinterpret_cast<std::byte*>(kMappingBytes)) {}

  Bf16* outputs;
  Bf16* hidden;
  Patch* patches;
  int32_t* output_rows;
  int64_t bytes;
  int64_t table_bytes;
};

template <typename T>
void upload(Stream& stream, T* to, std::span<const T> values) {
  stream.upload(reinterpret_cast<std::byte*>(to), std::as_bytes(values));
}

}  // namespace

int64_t ImageStore::bytes_for(const ImageShape& shape, int text_width) {
  return round_up(Layout(shape, text_width).bytes, kMappingBytes);
}

ImageStore::ImageStore(Device& device, const Model& model, const ImageShape& shape,
                       RunnerClaims claims)
    : shape_(shape),
      text_width_(model.spec().hidden_size),
      host_tables_(claims.host.reserve(Account::kStaging, Layout(shape, text_width_).table_bytes)),
      region_(device.mapper(), claims.device, Account::kEncodedImages, shape.store_bytes) {}

MapResult ImageStore::set_mapped(bool is_wanted) {
  if (is_wanted) return region_.grow_to(shape_.store_bytes);
  region_.unmap_from(0);
  return MapResult::kMapped;
}

TowerGroup ImageStore::prepare(Stream& stream, Arena& scratch, const TowerWork& work) const {
  const int tokens = count_tokens(shape_.tower, work.pieces);
  PLIMSOLL_CHECK(is_mapped() && tokens <= shape_.most_tokens());
  const Layout layout(shape_, text_width_, region_.base());
  // Also in later steps, so that a block's scratch does not depend on which others share its step.
  auto* pixels = scratch.take<uint8_t>(tokens * shape_.tower.token_pixel_bytes);
  const TowerGroup group{pixels, layout.patches, layout.hidden, layout.outputs, layout.output_rows};
  if (work.first_block > 0 || stream.is_dry()) return group;

  const PatchTable table(shape_.tower, work.pieces);
  upload<Patch>(stream, layout.patches, table.patches);
  upload<int32_t>(stream, layout.output_rows, table.store_rows);
  for (const TowerPiece& piece : work.pieces) {
    const auto bytes = static_cast<size_t>(rgb_bytes(piece.size));
    if (piece.pixels != nullptr) upload<uint8_t>(stream, pixels, {piece.pixels, bytes});
    pixels += bytes;
  }
  return group;
}

void ImageStore::splice(Pass& pass, std::span<const EmbeddingSplice> splices, int output,
                        Bf16* hidden) const {
  const Bf16* const outputs = Layout(shape_, text_width_, region_.base()).outputs;
  const int stride = shape_.tower.output_count * text_width_;
  for (const EmbeddingSplice& splice : splices) {
    pass.run(MoveRowsOp{
        .from = outputs + int64_t{splice.store_row} * stride + int64_t{output} * text_width_,
        .from_stride = stride,
        .to = hidden + int64_t{splice.first_row} * text_width_,
        .to_stride = text_width_,
        .rows = splice.row_count,
        .width = text_width_,
        .adds = output > 0});
  }
}

}  // namespace plimsoll
