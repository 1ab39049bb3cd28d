// The copies of quantised sources. A writer's buffer holds what is written at its start, and
// serves as scratch behind that.

#include <algorithm>
#include <cstring>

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
    return ceil_div(read_.row_count, tile_rows_) * ceil_div(read_.column_count, tile_columns_);
  }

 protected:
  TiledCopy(const QuantisedTensor& tensor, const SourcePart& part, const Destination& destination)
      : tensor_(tensor), part_(part), read_(cover(tensor, part)), to_(destination) {}

  // Rows that share a word are read together, and so are the columns of a reordered tensor.
  static Tile cover(const QuantisedTensor& tensor, const SourcePart& part) {
    const int lead_rows = part.first_row % Tile::kRowGranule;
    const bool is_reordered = tensor.coding.is_reordered;
    return {part.first_row - lead_rows, lead_rows + part.rows, is_reordered ? 0 : part.first_column,
            is_reordered ? tensor.columns : part.columns};
  }

  // Those at a tile's start that are another rank's.
  int lead_rows(const Tile& tile) const { return std::max(part_.first_row - tile.first_row, 0); }
  int first_matrix_row(const Tile& tile) const {
    return to_.first_row + std::max(tile.first_row - part_.first_row, 0);
  }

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
    const int row_tiles = ceil_div(read_.row_count, tile_rows_);
    const int first_row = piece % row_tiles * tile_rows_;
    const int first_column = piece / row_tiles * tile_columns_;
    return {read_.first_row + first_row, std::min(tile_rows_, read_.row_count - first_row),
            read_.first_column + first_column,
            std::min(tile_columns_, read_.column_count - first_column)};
  }

  // Null if the columns are in their own order.
  const int32_t* read_order(Arena& arena) const {
    if (!tensor_.coding.is_reordered) return nullptr;
    auto* const order = arena.take<int32_t>(tensor_.columns);
    tensor_.read_column_order(std::span(order, tensor_.columns));
    return order;
  }

  const QuantisedTensor tensor_;
  const SourcePart part_;
  const Tile read_;
  const Destination to_;

 private:
  int tile_rows_ = 0;
  int tile_columns_ = 0;
};

class CodesCopy final : public TiledCopy {
 public:
  CodesCopy(const QuantisedTensor& tensor, const SourcePart& part, const Destination& destination)
      : TiledCopy(tensor, part, destination) {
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
    const WeightFormat format = to_.matrix.format;
    const CodedArea with_lead{.row_count = tile.row_count, .column_count = tile.column_count};
    const CodedArea area{first_matrix_row(tile), tile.row_count - lead_rows(tile),
                         tile.first_column - part_.first_column, tile.column_count};
    Arena arena = arena_in(writer);
    std::byte* const start = arena.take(with_lead.bytes(format));
    auto* const codes = reinterpret_cast<uint8_t*>(start + area.codes_offset_bytes(format));
    read_codes(tensor_, tile, codes, arena);
    if (lead_rows(tile) > 0) {
      std::memmove(codes, codes + int64_t{lead_rows(tile)} * tile.column_count,
                   int64_t{area.row_count} * tile.column_count);
    }
    if (tensor_.coding.is_reordered) sort_columns(codes, area.row_count, arena);
    fill_scales(tile, TileGroups(tensor_, tile, arena), area, reinterpret_cast<GroupScale*>(start));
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
    if (!tensor_.is_transposed() || tensor_.coding.is_reordered) return part_.columns;
    constexpr int kStep = CodedArea::kColumnGranule;
    const int64_t step_bytes = round_up(read_.row_count, Tile::kRowGranule) *
                               (area_row_bytes(kStep) + tile_scratch_row_bytes(tensor_, kStep));
    const int64_t steps = std::max<int64_t>((to_.staging_bytes - kSlackBytes) / step_bytes, 1);
    return static_cast<int>(std::min<int64_t>(steps * kStep, part_.columns));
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

  void fill_scales(const Tile& tile, const TileGroups& groups, const CodedArea& area,
                   GroupScale* scales) const {
    const WeightFormat format = to_.matrix.format;
    const int row_groups = area.row_groups(format);
    const int stored_width = tensor_.coding.group_columns;
    const int width = group_columns(format);
    const int first_group = tile.first_column / stored_width;
    for (int row = lead_rows(tile); row < tile.row_count; ++row) {
      const TileGroups::Row stored = groups.row(row);
      int group = first_group;
      for (int at = 0; at < row_groups; ++group) {
        const GroupScale scale = GroupScale::of(format, stored.scale(group), stored.zero(group));
        const int end_column = (group + 1) * stored_width - tile.first_column;
        for (; at < row_groups && at * width < end_column; ++at) *scales++ = scale;
      }
    }
  }
};

class DecodedCopy final : public TiledCopy {
 public:
  DecodedCopy(const QuantisedTensor& tensor, const SourcePart& part, const Destination& destination)
      : TiledCopy(tensor, part, destination) {
    set_tile_size(read_.column_count, part.columns * int64_t{sizeof(Bf16)} + read_.column_count);
  }

  void copy_piece(int piece, WeightWriter& writer) const override {
    const Tile tile = tile_of(piece);
    Arena arena = arena_in(writer);
    auto* values = arena.take<Bf16>(int64_t{tile.row_count} * part_.columns);
    auto* const codes = arena.take<uint8_t>(int64_t{tile.row_count} * tile.column_count);
    read_codes(tensor_, tile, codes, arena);
    const int32_t* const order = read_order(arena);
    const TileGroups groups(tensor_, tile, arena);
    const bool is_fp8 = tensor_.coding.packing == Packing::kFp8;
    const int group_size = tensor_.coding.group_columns;
    const int end_place = tile.first_column + tile.column_count;
    for (int row = lead_rows(tile); row < tile.row_count; ++row, values += part_.columns) {
      const TileGroups::Row stored = groups.row(row);
      const uint8_t* const row_codes = codes + int64_t{row} * tile.column_count;
      for (int place = tile.first_column, group = place / group_size; place < end_place; ++group) {
        const float scale = stored.scale(group);
        const float zero = stored.zero(group);
        for (; place < std::min(end_place, (group + 1) * group_size); ++place) {
          const int column = order != nullptr ? order[place] : place;
          const int own_column = column - part_.first_column;
          if (own_column < 0 || own_column >= part_.columns) continue;
          const uint8_t code = row_codes[column - tile.first_column];
          const float value = is_fp8 ? to_float(Fp8{code}) : static_cast<float>(code);
          values[own_column] = to_bf16((value - zero) * scale);
        }
      }
    }
    writer.write(to_.matrix, first_matrix_row(tile), tile.row_count - lead_rows(tile));
  }
};

}  // namespace

std::unique_ptr<SourceCopy> copy_codes(const QuantisedTensor& tensor, const SourcePart& part,
                                       const Destination& destination) {
  PLIMSOLL_CHECK(tensor.coding.is_reordered == destination.matrix.is_reordered);
  PLIMSOLL_CHECK(!tensor.coding.is_reordered || part.columns == tensor.columns);
  return std::make_unique<CodesCopy>(tensor, part, destination);
}

std::unique_ptr<SourceCopy> copy_decoded(const QuantisedTensor& tensor, const SourcePart& part,
                                         const Destination& destination) {
  return std::make_unique<DecodedCopy>(tensor, part, destination);
}

}  // namespace plimsoll
