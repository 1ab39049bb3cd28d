#include "runner/weight_loader.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "runner/checkpoint_check.h"
#include "runner/column_balance.h"
#include "runner/gguf_copy.h"
#include "runner/source_copy.h"

namespace plimsoll {
namespace {

using Copies = std::vector<std::unique_ptr<SourceCopy>>;

void sort_by_place(const TensorSpec& tensor, std::span<Bf16> rows) {
  const int places = tensor.kernel_places;
  const int channels = tensor.columns / places;
  std::vector<Bf16> stored(tensor.columns);
  for (; !rows.empty(); rows = rows.subspan(stored.size())) {
    std::copy_n(rows.begin(), stored.size(), stored.begin());
    for (int at = 0; at < tensor.columns; ++at) {
      rows[at % places * channels + at / places] = stored[at];
    }
  }
}

Copies plan_copies(const ModelSpec& model, const Weights& weights, const Safetensors& checkpoint,
                   const ColumnBalance& balance, int64_t staging_bytes) {
  Copies copies;
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    const TensorSpec& tensor = model.tensors[index];
    Destination to{weights.matrices()[index], 0, staging_bytes};
    const auto edit = [&balance, &tensor, index](int first_row, std::span<Bf16> values) {
      if (tensor.kernel_places > 1) sort_by_place(tensor, values);
      balance.apply({static_cast<int>(index)}, first_row, values);
    };
    for (const TensorSource& source : tensor.sources) {
      const int rows = source.rows * (tensor.is_float ? 2 : 1);
      const SourcePart part = SourcePart::of(tensor, source);
      const auto make_copy = [&](const Destination& place) {
        if (const auto quantised = find_quantised(model, tensor, source, checkpoint)) {
          return (tensor.is_repacked ? copy_codes : copy_decoded)(*quantised, part, place);
        }
        const StoredTensor* const stored = checkpoint.find(source.name);
        PLIMSOLL_CHECK(stored != nullptr && (!tensor.is_repacked || checkpoint.gguf()));
        if (tensor.is_repacked) return copy_gguf_codes(checkpoint, *stored, part, place);
        return tensor.is_float ? copy_as_floats(checkpoint, *stored, part, place)
                               : copy_as_bf16(checkpoint, *stored, part, place, edit);
      };
      copies.push_back(
          copy_padded(to, {tensor.padding_columns, rows, source.padding_rows}, make_copy));
      to.first_row += rows + source.padding_rows;
    }
  }
  // In the order of the files, which suits a disk's read-ahead.
  std::ranges::sort(copies, {}, [](const std::unique_ptr<SourceCopy>& copy) {
    return std::pair(copy->stored().file_index, copy->stored().file_offset_bytes);
  });
  return copies;
}

// Hands out pieces to the threads, until all are taken or one has failed.
class PieceQueue {
 public:
  struct Piece {
    const SourceCopy* copy;
    int index;
  };

  explicit PieceQueue(Copies copies) : copies_(std::move(copies)) {}

  std::optional<Piece> next() {
    const std::lock_guard lock(mutex_);
    if (failure_ || next_copy_ == copies_.size()) return std::nullopt;
    const Piece piece{copies_[next_copy_].get(), next_piece_++};
    if (next_piece_ == piece.copy->piece_count()) {
      ++next_copy_;
      next_piece_ = 0;
    }
    return piece;
  }

  void fail_with(std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::move(failure);
  }

  // For when the threads have ended.
  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const Copies copies_;
  std::mutex mutex_;
  size_t next_copy_ = 0;
  int next_piece_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

int64_t loader_staging_bytes(const DeviceTraits& traits) {
  return traits.loader_threads * traits.staging_bytes;
}

void fill_weights(Device& device, const Claim& host_claim, const ModelSpec& model,
                  const Weights& weights, const Safetensors& checkpoint,
                  const std::function<bool()>& is_cancelled) {
  const DeviceTraits& traits = device.sizing().traits();
  const Reservation staging = host_claim.reserve(Account::kStaging, loader_staging_bytes(traits));
  ColumnBalance balance(model, checkpoint);
  PieceQueue pieces(plan_copies(model, weights, checkpoint, balance, traits.staging_bytes));

  const auto load = [&](bool polls_for_cancellation) {
    const auto poll = [&] {
      if (polls_for_cancellation && is_cancelled()) {
        fail(ErrorKind::kUnavailable, "loading was cancelled");
      }
    };
    try {
      const std::unique_ptr<WeightWriter> writer = device.open_writer();
      balance.measure(writer->buffer(), poll);
      while (const std::optional<PieceQueue::Piece> piece = pieces.next()) {
        poll();
        piece->copy->copy_piece(piece->index, *writer);
      }
    } catch (...) {
      pieces.fail_with(std::current_exception());
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int thread = 1; thread < traits.loader_threads; ++thread)
      threads.emplace_back(load, false);
    load(static_cast<bool>(is_cancelled));
  }
  pieces.rethrow_failure();
}

}  // namespace plimsoll
