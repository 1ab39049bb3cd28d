#pragma once

#include <functional>
#include <memory>

#include "checkpoint/quantised_tensor.h"
#include "device/device.h"
#include "models/model_spec.h"

namespace plimsoll {

// The rectangle of a stored tensor that a rank holds. A vector has one column.
struct SourcePart {
  int rows = 0;
  int columns = 0;
  int first_row = 0;
  int first_column = 0;
  int stored_columns = columns;

  static SourcePart of(const TensorSpec& tensor, const TensorSource& source);

  // Whole rows, counted from the part's first.
  void read(const Safetensors& checkpoint, const StoredTensor& stored, int row,
            std::span<Bf16> values) const;
};

// Where one of a tensor's sources goes.
struct Destination {
  const Matrix& matrix;
  int first_row = 0;
  int64_t staging_bytes = 0;
};

// Carries one source into its rows of a matrix. Each piece needs no memory but a writer's buffer,
// and several threads may copy pieces at once.
class SourceCopy {
 public:
  virtual ~SourceCopy() = default;

  // The tensor that has most of the bytes. Pieces follow its order.
  virtual const StoredTensor& stored() const = 0;
  virtual int piece_count() const = 0;
  virtual void copy_piece(int piece, WeightWriter& writer) const = 0;
};

// Changes whole rows before they are written. They are counted as in the matrix.
using RowEdit = std::function<void(int first_row, std::span<Bf16> values)>;

// As bf16, which the writer quantises if the matrix is coded.
std::unique_ptr<SourceCopy> copy_as_bf16(const Safetensors& checkpoint, const StoredTensor& stored,
                                         const SourcePart& part, const Destination& destination,
                                         RowEdit edit = {});
// A vector whose every value takes two rows.
std::unique_ptr<SourceCopy> copy_as_floats(const Safetensors& checkpoint,
                                           const StoredTensor& stored, const SourcePart& part,
                                           const Destination& destination);

// With no loss, into a coded format that can hold it: none of the matrix's groups may lie in two
// stored ones.
std::unique_ptr<SourceCopy> copy_codes(const QuantisedTensor& tensor, const SourcePart& part,
                                       const Destination& destination);
// Decoded and rounded to bf16.
std::unique_ptr<SourceCopy> copy_decoded(const QuantisedTensor& tensor, const SourcePart& part,
                                         const Destination& destination);

// Zeros at the end of each row, and in further rows.
struct Padding {
  int columns = 0;
  int after_rows = 0;
  int rows = 0;
};
using MakeCopy = std::function<std::unique_ptr<SourceCopy>(const Destination&)>;

// A copy as bf16 that knows nothing of the padding, with that added.
std::unique_ptr<SourceCopy> copy_padded(const Destination& destination, const Padding& padding,
                                        const MakeCopy& make_copy);

// How many rows of `row_bytes` fit, as a multiple of `granule`. Throws if that is none.
int rows_that_fit(int64_t room_bytes, int64_t row_bytes, int granule, const StoredTensor& stored);

}  // namespace plimsoll
