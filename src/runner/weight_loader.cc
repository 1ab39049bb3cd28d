#include "runner/weight_loader.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/log.h"

namespace plimsoll {
namespace {

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

void check_source(const TensorSpec& tensor, const TensorSource& source,
                  const Safetensors& checkpoint) {
  const StoredTensor* const stored = checkpoint.find(source.name);
  if (stored == nullptr) {
    fail_input(
        "the checkpoint has no tensor {}, which its config.json calls for\n"
        "  the files are incomplete, or belong to another config: download them again",
        source.name);
  }
  std::vector<int64_t> shape = {source.rows};
  if (tensor.use != TensorUse::kVector) shape.push_back(tensor.columns);
  if (!source.stored_shape.empty()) shape = source.stored_shape;
  const std::string file = checkpoint.path_of(*stored).string();
  if (stored->shape != shape) {
    fail_input("{}: the tensor {} has the shape {}, but config.json calls for {}", file,
               source.name, shape_text(stored->shape), shape_text(shape));
  }
  if (stored->dtype != "BF16" && stored->dtype != "F16" && stored->dtype != "F32") {
    fail_input("{}: the tensor {} is {}, but only BF16, F16 and F32 weights can be read", file,
               source.name, stored->dtype);
  }
}

// As many rows of one stored tensor as a staging buffer holds.
struct Piece {
  const StoredTensor* stored;
  const Matrix* matrix;
  int first_stored_row;
  int first_matrix_row;
  int row_count;
  bool is_float;  // then each value takes two rows
};

std::vector<Piece> cut_into_pieces(const ModelSpec& model, const Weights& weights,
                                   const Safetensors& checkpoint, int64_t staging_bytes) {
  std::vector<Piece> pieces;
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    const Matrix& matrix = weights.matrices()[index];
    const auto most_rows = static_cast<int>(staging_bytes / sizeof(Bf16) / matrix.columns);
    if (most_rows == 0) fail_input("a layer is {} wide, which is too wide to load", matrix.columns);
    int matrix_row = 0;
    for (const TensorSource& source : model.tensors[index].sources) {
      const bool is_float = model.tensors[index].is_float;
      const int rows = source.rows * (is_float ? 2 : 1);
      for (int row = 0; row < rows; row += most_rows) {
        pieces.push_back({checkpoint.find(source.name), &matrix, row, matrix_row + row,
                          std::min(most_rows, rows - row), is_float});
      }
      matrix_row += rows;
    }
  }
  // In the order of the files, which suits a disk's read-ahead.
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::tuple(piece.stored->file_index, piece.stored->file_offset_bytes,
                      piece.first_stored_row);
  });
  return pieces;
}

void read_piece(const Safetensors& checkpoint, const Piece& piece, std::span<Bf16> buffer) {
  const int64_t columns = piece.matrix->columns;
  if (piece.is_float) {
    checkpoint.read_floats(*piece.stored, piece.first_stored_row / 2,
                           {reinterpret_cast<float*>(buffer.data()), piece.row_count / size_t{2}});
  } else {
    checkpoint.read_bf16(*piece.stored, piece.first_stored_row * columns,
                         buffer.first(piece.row_count * columns));
  }
}

}  // namespace

void check_checkpoint(const ModelSpec& model, const Safetensors& checkpoint) {
  std::set<std::string_view> used;
  for (const TensorSpec& tensor : model.tensors) {
    for (const TensorSource& source : tensor.sources) {
      check_source(tensor, source, checkpoint);
      used.insert(source.name);
    }
  }
  std::vector<std::string_view> unused;
  for (const auto& entry : checkpoint.tensors()) {
    const std::string& name = entry.first;
    const auto ends_name = [&](const std::string& ending) { return name.ends_with(ending); };
    const auto starts_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (!used.contains(name) && std::ranges::none_of(model.spare_tensors, ends_name) &&
        std::ranges::none_of(model.spare_prefixes, starts_name)) {
      unused.push_back(name);
    }
  }
  if (!unused.empty()) {
    log_warning("config.json has no use for {} of the checkpoint's tensors, such as {}",
                unused.size(), unused.front());
  }
}

bool contradicts(const Safetensors& checkpoint, const TensorTie& tie) {
  const StoredTensor* const used = checkpoint.find(tie.used_name);
  const StoredTensor* const tied = checkpoint.find(tie.tied_name);
  if (used == nullptr || tied == nullptr) return false;
  if (used->shape != tied->shape) return true;
  constexpr int64_t kSlices = 512;
  constexpr int64_t kSliceElements = 8192;
  int64_t elements = 1;
  for (const int64_t size : used->shape) elements *= size;
  std::vector<Bf16> first(std::min(elements, kSliceElements));
  std::vector<Bf16> second(first.size());
  for (int64_t slice = 0; slice <= kSlices; ++slice) {
    const int64_t start = (elements - std::ssize(first)) * slice / kSlices;
    checkpoint.read_bf16(*used, start, first);
    checkpoint.read_bf16(*tied, start, second);
    if (!std::ranges::equal(first, second, {}, &Bf16::bits, &Bf16::bits)) return true;
  }
  return false;
}

int64_t loader_staging_bytes(const DeviceTraits& traits) {
  return traits.loader_threads * traits.staging_bytes;
}

void fill_weights(Device& device, const Claim& host_claim, const ModelSpec& model,
                  const Weights& weights, const Safetensors& checkpoint,
                  const std::function<bool()>& is_cancelled) {
  const DeviceTraits& traits = device.sizing().traits();
  const Reservation staging = host_claim.reserve(Account::kStaging, loader_staging_bytes(traits));
  const std::vector<Piece> pieces =
      cut_into_pieces(model, weights, checkpoint, traits.staging_bytes);

  std::atomic<size_t> next_piece = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  const auto load = [&](bool polls_for_cancellation) {
    try {
      const std::unique_ptr<WeightWriter> writer = device.open_writer();
      for (size_t index = next_piece++; index < pieces.size(); index = next_piece++) {
        if (polls_for_cancellation && is_cancelled()) {
          fail(ErrorKind::kUnavailable, "loading was cancelled");
        }
        const Piece& piece = pieces[index];
        read_piece(checkpoint, piece, writer->buffer());
        writer->write(*piece.matrix, piece.first_matrix_row, piece.row_count);
      }
    } catch (...) {
      next_piece = pieces.size();
      const std::lock_guard lock(failure_mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int thread = 1; thread < traits.loader_threads; ++thread)
      threads.emplace_back(load, false);
    load(static_cast<bool>(is_cancelled));
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace plimsoll
