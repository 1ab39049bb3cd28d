// The copies of quantised sources. A writer's buffer holds what is written at its start, and
// serves as scratch behind that.

#include <algorithm>

#include "checkpoint/quantised_tile.h"
#include "runner/source_copy.h"

namespace plimsoll {
namespace {

// Beside the tile's own: for aligning what is taken here.
constexpr int64_t kSlackBytes = kTileSlackBytes + 5 * Arena::kAlignmentBytes;

Arena arena_in(WeightWriter& writer) {
  const std::span<std::byte> buffer = std::as_writable_bytes(writer.buffer());
  return {buffer.data(), std::ssize(buffer)};
}

class TiledCopy : public SourceCopy {
 public:
  const StoredTensor& stored() const override { return *tensor_.codes; }
  int piece_count() const override {
    return ceil_div(tensor_.rows, tile_rows_) * ceil_div(tensor_.columns, tile_columns_);
  }

 protected:
  TiledCopy(const QuantisedTensor& tensor, const Destination& destination)
      : tensor_(tensor), to_(destination) {}

  // `row_bytes` is what each row takes beside the tile's scratch.
  void set_tile_size(int columns, int64_t row_bytes) {
    const int64_t order_bytes =
        tensor_.coding.is_reordered ? tensor_.columns * int64_t{sizeof(int32_t) + 1} : 0;
    tile_columns_ = columns;
    tile_rows_ = rows_that_fit(to_.staging_bytes - kSlackBytes - order_bytes,
                               row_bytes + tile_scratch_row_bytes(tensor_, columns),
                               Tile::kRowGranule, stored());
  }

  Tile tile_of(int piece) const {
    const int row_tiles = ceil_div(tensor_.rows, tile_rows_);
    const int first_row = piece % row_tiles * tile_rows_;
    const int first_column = piece / row_tiles * tile_columns_;
    return {first_row, std::min(tile_rows_, tensor_.rows - first_row), first_column,
            std::min(tile_columns_, tensor_.columns - first_column)};
  }

  // Null if the columns are in their own order.
  const int32_t* read_order(Arena& arena) const {
    if (!tensor_.coding.is_reordered) return nullptr;
    auto* const order = arena.take<int32_t>(tensor_.columns);
    tensor_.read_column_order(std::span(order, tensor_.columns));
    return order;
  }

  const QuantisedTensor tensor_;
  const Destination to_;

 private:
  int tile_rows_ = 0;
  int tile_columns_ = 0;
};

class CodesCopy final : public TiledCopy {
 public:
  CodesCopy(const QuantisedTensor& tensor, const Destination& destination)
      : TiledCopy(tensor, destination) {
    const int columns = choose_tile_columns();
    set_tile_size(columns, area_row_bytes(columns));
  }

  void copy_piece(int piece, WeightWriter& writer) const override {
    if (piece == 0 && to_.first_row == 0 && to_.matrix.is_reordered) {
      Arena buffer = arena_in(writer);
      read_order(buffer);
      writer.write_column_order(to_.matrix);
    }
    const Tile tile = tile_of(piece);
    const CodedArea area{to_.first_row + tile.first_row, tile.row_count, tile.first_column,
                         tile.column_count};
    Arena arena = arena_in(writer);
    std::byte* const start = arena.take(area.bytes(to_.matrix.format));
    auto* const codes =
        reinterpret_cast<uint8_t*>(start + area.codes_offset_bytes(to_.matrix.format));
    read_codes(tensor_, tile, codes, arena);
    if (tensor_.coding.is_reordered) sort_columns(codes, tile.row_count, arena);
    fill_scales(TileGroups(tensor_, tile, arena), area, reinterpret_cast<GroupScale*>(start));
    writer.write_coded(to_.matrix, area);
  }

 private:
  int64_t area_row_bytes(int columns) const {
    return columns + int64_t{sizeof(GroupScale)} *
                         CodedArea{.column_count = columns}.row_groups(to_.matrix.format);
  }

  // A transposed tensor is read in long runs if its tiles are tall. But one that is reordered has
  // a group's codes all over the file, and is read only once if its tiles have every column.
  int choose_tile_columns() const {
    if (!tensor_.is_transposed() || tensor_.coding.is_reordered) return tensor_.columns;
    constexpr int kStep = CodedArea::kColumnGranule;
    const int64_t step_bytes = round_up(tensor_.rows, Tile::kRowGranule) *
                               (area_row_bytes(kStep) + tile_scratch_row_bytes(tensor_, kStep));
    const int64_t steps = std::max<int64_t>((to_.staging_bytes - kSlackBytes) / step_bytes, 1);
    return static_cast<int>(std::min<int64_t>(steps * kStep, tensor_.columns));
  }

  void sort_columns(uint8_t* codes, int row_count, Arena& arena) const {
    const Arena::Scope scope(arena);
    const int64_t columns = tensor_.columns;
    const int32_t* const order = read_order(arena);
    auto* const unsorted = arena.take<uint8_t>(columns);
    for (uint8_t* row = codes; row < codes + row_count * columns; row += columns) {
      std::copy_n(row, columns, unsorted);
#pragma GCC unroll 8
      for (int64_t place = 0; place < columns; ++place) row[place] = unsorted[order[place]];
    }
  }

  void fill_scales(const TileGroups& groups, const CodedArea& area, GroupScale* scales) const {
    const WeightFormat format = to_.matrix.format;
    const int row_groups = area.row_groups(format);
    // Each stored group is this many of the matrix's.
    const int repeats = tensor_.coding.group_columns / group_columns(format);
    const int first_group = area.first_column / group_columns(format);
    for (int row = 0; row < area.row_count; ++row) {
      const TileGroups::Row stored = groups.row(row);
      int group = first_group / repeats;
      for (int at = 0; at < row_groups; ++group) {
        const GroupScale scale = GroupScale::of(format, stored.scale(group), stored.zero(group));
        const int end = std::min(row_groups, (group + 1) * repeats - first_group);
        for (; at < end; ++at) *scales++ = scale;
      }
    }
  }
};

class DecodedCopy final : public TiledCopy {
 public:
  DecodedCopy(const QuantisedTensor& tensor, const Destination& destination)
      : TiledCopy(tensor, destination) {
    set_tile_size(tensor.columns, tensor.columns * int64_t{sizeof(Bf16) + sizeof(uint8_t)});
  }

  void copy_piece(int piece, WeightWriter& writer) const override {
    const Tile tile = tile_of(piece);
    const int64_t columns = tensor_.columns;
    Arena arena = arena_in(writer);
    auto* const values = arena.take<Bf16>(tile.row_count * columns);
    auto* const codes = arena.take<uint8_t>(tile.row_count * columns);
    read_codes(tensor_, tile, codes, arena);
    const int32_t* const order = read_order(arena);
    const TileGroups groups(tensor_, tile, arena);
    const bool is_fp8 = tensor_.coding.packing == Packing::kFp8;
    for (int row = 0; row < tile.row_count; ++row) {
      const TileGroups::Row stored = groups.row(row);
      for (int64_t place = 0, group = 0; place < columns; ++group) {
        const float scale = stored.scale(static_cast<int>(group));
        const float zero = stored.zero(static_cast<int>(group));
        for (; place < std::min(columns, (group + 1) * tensor_.coding.group_columns); ++place) {
          const int64_t at = row * columns + (order != nullptr ? order[place] : place);
          const float code = is_fp8 ? to_float(Fp8{codes[at]}) : static_cast<float>(codes[at]);
          values[at] = to_bf16((code - zero) * scale);
        }
      }
    }
    writer.write(to_.matrix, to_.first_row + tile.first_row, tile.row_count);
  }
};

}  // namespace

std::unique_ptr<SourceCopy> copy_codes(const QuantisedTensor& tensor,
                                       const Destination& destination) {
  PLIMSOLL_CHECK(tensor.coding.is_reordered == destination.matrix.is_reordered);
  return std::make_unique<CodesCopy>(tensor, destination);
}

std::unique_ptr<SourceCopy> copy_decoded(const QuantisedTensor& tensor,
                                         const Destination& destination) {
  return std::make_unique<DecodedCopy>(tensor, destination);
}

}  // namespace plimsoll
