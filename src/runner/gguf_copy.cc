// Carries a GGUF tensor into a coded format.

#include "runner/gguf_copy.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "checkpoint/gguf/tensors.h"

namespace plimsoll {
namespace {

constexpr int kColumns = gguf::CodeGroup::kColumns;
using Codes = std::array<uint8_t, kColumns>;

// One stored group at a time.
class Recoder {
 public:
  Recoder(const gguf::TensorType& type, WeightFormat format)
      : type_(type), format_(format), largest_code_((1 << code_bits(format)) - 1) {}

  // Returns the end of the scales that it stores.
  GroupScale* recode(const gguf::CodeGroup& group, Codes& codes, GroupScale* scales) const {
    if (!has_half_scales(format_)) {
      *scales = with_whole_zero(group, codes);
      return scales + 1;
    }
    codes = group.codes;
    if (has_offsets(format_)) {
      const float scale = group.scales[0];
      *scales++ =
          GroupScale::of_halves(scale, static_cast<float>(type_.zero) * scale + group.minimum);
    } else {
      for (const float scale : group.scales) *scales++ = GroupScale::of_halves(scale);
    }
    return scales;
  }

 private:
  // Exact for Q4_0, Q5_0 and Q8_0. The others come here only for 8 bits, where types are mixed.
  GroupScale with_whole_zero(const gguf::CodeGroup& group, Codes& codes) const {
    float scale = group.scales[0];
    if (scale != group.scales[1] || (scale == 0 && group.minimum != 0))
      return round_again(group, codes);
    // Wider codes are spread out, which makes their whole zero finer.
    const int spread = type_.has_minimums ? largest_code_ / ((1 << type_.bits) - 1) : 1;
    scale /= static_cast<float>(spread);
    float zero = static_cast<float>(type_.zero) + (scale != 0 ? group.minimum / scale : 0);
    // Scales are kept positive, as those of every other checkpoint are.
    const int flip = scale < 0 ? largest_code_ : 0;
    if (scale < 0) zero = static_cast<float>(largest_code_) - zero;
    if (!(zero >= 0 && zero <= static_cast<float>(largest_code_))) return round_again(group, codes);
    for (int at = 0; at < kColumns; ++at) {
      codes[at] = static_cast<uint8_t>((group.codes[at] * spread) ^ flip);
    }
    return GroupScale::of(format_, std::abs(scale), zero);
  }

  // A range that has 0 in it, so that there is a zero for it.
  GroupScale round_again(const gguf::CodeGroup& group, Codes& codes) const {
    std::array<float, kColumns> weights;
    group.decode(type_.zero, weights.data());
    float lowest = 0;
    float highest = 0;
    for (const float weight : weights) {
      lowest = std::min(lowest, weight);
      highest = std::max(highest, weight);
    }
    const auto top = static_cast<float>(largest_code_);
    const float step = std::max((highest - lowest) / top, 0x1p-60F);
    const GroupScale scale = GroupScale::of(format_, step, std::min(-lowest / step, top));
    const float inverse = 1 / scale.scale(format_);
    const float offset = scale.zero(format_) + 0.5F;
    for (int at = 0; at < kColumns; ++at) {
      const auto code = static_cast<int>(weights[at] * inverse + offset);
      codes[at] = static_cast<uint8_t>(std::clamp(code, 0, largest_code_));
    }
    return scale;
  }

  const gguf::TensorType& type_;
  WeightFormat format_;
  int largest_code_;
};

class GroupsCopy final : public SourceCopy {
 public:
  GroupsCopy(const gguf::Tensors& tensors, const gguf::Tensor& tensor, const StoredTensor& stored,
             const SourcePart& part, const Destination& destination)
      : tensors_(tensors), tensor_(tensor), stored_(stored), part_(part), to_(destination) {
    PLIMSOLL_CHECK(tensor.type->is_quantised());
    PLIMSOLL_CHECK(part.first_column % kColumns == 0 && part.columns % kColumns == 0);
    const CodedArea row{.row_count = 1, .column_count = part.columns};
    piece_rows_ = rows_that_fit(to_.staging_bytes, row.bytes(to_.matrix.format), 1, stored);
  }

  const StoredTensor& stored() const override { return stored_; }
  int piece_count() const override { return ceil_div(part_.rows, piece_rows_); }

  void copy_piece(int piece, WeightWriter& writer) const override {
    const int first_row = piece * piece_rows_;
    const CodedArea area{to_.first_row + first_row, std::min(piece_rows_, part_.rows - first_row),
                         0, part_.columns};
    auto* const start = reinterpret_cast<uint8_t*>(writer.buffer().data());
    auto* scales = reinterpret_cast<GroupScale*>(start);
    uint8_t* out = start + area.codes_offset_bytes(to_.matrix.format);
    const Recoder recoder(*tensor_.type, to_.matrix.format);
    gguf::TensorReader reader(tensors_, tensor_);
    gguf::CodeGroup group;
    Codes codes;
    for (int row = first_row; row < first_row + area.row_count; ++row) {
      for (int column = 0; column < part_.columns; column += kColumns) {
        reader.read_group(part_.first_row + row, part_.first_column + column, group);
        scales = recoder.recode(group, codes, scales);
        out = std::ranges::copy(codes, out).out;
      }
    }
    writer.write_coded(to_.matrix, area);
  }

 private:
  const gguf::Tensors& tensors_;
  const gguf::Tensor& tensor_;
  const StoredTensor& stored_;
  SourcePart part_;
  Destination to_;
  int piece_rows_ = 0;
};

}  // namespace

std::unique_ptr<SourceCopy> copy_gguf_codes(const Safetensors& checkpoint,
                                            const StoredTensor& stored, const SourcePart& part,
                                            const Destination& destination) {
  const gguf::Tensors& tensors = *checkpoint.gguf();
  return std::make_unique<GroupsCopy>(tensors, tensors.find_stored(stored.name), stored, part,
                                      destination);
}

}  // namespace plimsoll
