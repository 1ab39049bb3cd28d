#include "runner/column_balance.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runner/source_copy.h"

namespace plimsoll {
namespace {

// The sample is a few runs of rows, which a disk reads sooner than scattered ones.
constexpr int kSampleRuns = 8;
constexpr int kRunRows = 32;

// Tuned on three sizes of SmolLM2.
constexpr float kMostRelativeSize = 2;  // a quiet column often has a few huge weights
constexpr float kFactorExponent = 1.25F;
constexpr float kLeastFactor = 1.3F;
constexpr float kMostFactor = 16;
constexpr int kMostBoosts = 256;  // for a matrix, which bounds the time and the memory

const StoredTensor& stored_tensor(const Safetensors& checkpoint, const TensorSource& source) {
  const StoredTensor* const stored = checkpoint.find(source.name);
  PLIMSOLL_CHECK(stored != nullptr);
  return *stored;
}

void read_row(const Safetensors& checkpoint, const TensorSpec& tensor, int row,
              std::span<Bf16> values) {
  auto source = tensor.sources.begin();
  for (; row >= source->rows; ++source) row -= source->rows;
  SourcePart::of(tensor, *source).read(checkpoint, stored_tensor(checkpoint, *source), row, values);
}

// Each weight counts relative to its row's mean size. A row that is not finite is left out.
void add_sizes(std::span<const Bf16> row, std::span<float> sizes) {
  constexpr size_t kLanes = 16;  // separate sums, which the compiler may keep in vectors
  float sums[kLanes] = {};
  size_t at = 0;
  for (; at + kLanes <= row.size(); at += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += std::abs(to_float(row[at + lane]));
  }
  float total = 0;
  for (; at < row.size(); ++at) total += std::abs(to_float(row[at]));
  for (const float sum : sums) total += sum;
  const float inverse_mean = static_cast<float>(row.size()) / total;
  if (!std::isnormal(inverse_mean)) return;
  for (at = 0; at < row.size(); ++at) {
    sizes[at] += std::min(std::abs(to_float(row[at])) * inverse_mean, kMostRelativeSize);
  }
}

void sample_sizes(const Safetensors& checkpoint, const TensorSpec& matrix, std::span<Bf16> row,
                  std::span<float> sizes) {
  std::ranges::fill(sizes, 0);
  const auto start_of = [&](int run) {
    return static_cast<int>(int64_t{matrix.rows()} * run / kSampleRuns);
  };
  for (int run = 0; run < kSampleRuns; ++run) {
    const int end_row = std::min(start_of(run) + kRunRows, start_of(run + 1));
    for (int index = start_of(run); index < end_row; ++index) {
      read_row(checkpoint, matrix, index, row);
      add_sizes(row, sizes);
    }
  }
}

float nth_smallest(std::span<float> values, int rank) {
  std::ranges::nth_element(values, values.begin() + rank);
  return values[rank];
}

Bf16 divided(Bf16 value, float offset, float factor) {
  return to_bf16((to_float(value) + offset) / factor - offset);
}

}  // namespace

ColumnBalance::ColumnBalance(const ModelSpec& model, const Safetensors& checkpoint)
    : model_(model), checkpoint_(checkpoint) {
  for (const Feed& feed : model.feeds) {
    if (model.tensors[feed.to.front().index].format == WeightFormat::kInt4Compact) {
      links_.emplace_back(feed);
    }
  }
}

void ColumnBalance::measure(std::span<Bf16> buffer, const std::function<void()>& between_feeds) {
  for (Link& link : links_) {
    between_feeds();
    if (const std::unique_lock lock(link.mutex, std::try_to_lock); lock) measure_once(link, buffer);
  }
  for (Link& link : links_) {
    between_feeds();
    const std::lock_guard lock(link.mutex);
    measure_once(link, buffer);
  }
}

void ColumnBalance::measure_once(Link& link, std::span<Bf16> buffer) const {
  if (link.is_measured) return;
  const Feed& feed = link.feed;
  const TensorSpec& from = model_.tensors[feed.from.index];
  const TensorSpec& matrix = model_.tensors[feed.to.front().index];
  const int columns = matrix.columns;
  rows_that_fit(std::ssize(std::as_bytes(buffer)), columns * int64_t{2 * sizeof(float)}, 1,
                stored_tensor(checkpoint_, matrix.sources.front()));
  const std::span<float> sizes(reinterpret_cast<float*>(buffer.data()), columns);
  const std::span<float> ranked(sizes.data() + columns, columns);
  // The row shares its room with `ranked`.
  sample_sizes(checkpoint_, matrix, buffer.subspan(2 * sizes.size(), columns), sizes);
  std::ranges::copy(sizes, ranked.begin());
  const float median = nth_smallest(ranked, columns / 2);
  const float bound = nth_smallest(ranked, std::min(columns / 2, kMostBoosts));

  std::vector<Boost> boosts;
  for (int column = 0; column < columns; ++column) {
    if (sizes[column] >= bound) continue;
    float factor = std::min(std::pow(median / sizes[column], kFactorExponent), kMostFactor);
    if (factor < kLeastFactor) continue;
    if (from.use == TensorUse::kVector) {
      // A norm's weight is rounded when it is divided, coarsely if it has an offset. The column
      // makes up for what it was in fact divided by.
      Bf16 weight{};
      read_row(checkpoint_, from, feed.first_row + column, {&weight, 1});
      factor = (to_float(weight) + feed.offset) /
               (to_float(divided(weight, feed.offset, factor)) + feed.offset);
      if (!std::isnormal(factor)) continue;
    }
    boosts.push_back({column, factor});
  }
  link.boosts = std::move(boosts);
  link.is_measured = true;
}

void ColumnBalance::apply(TensorId tensor, int first_row, std::span<Bf16> values) const {
  const int64_t columns = model_.tensors[tensor.index].columns;
  const int64_t row_count = std::ssize(values) / columns;
  for (const Link& link : links_) {
    const Feed& feed = link.feed;
    if (std::ranges::count(feed.to, tensor.index, &TensorId::index) != 0) {
      for (int64_t row = 0; row < row_count; ++row) {
        for (const Boost& boost : link.boosts) {
          Bf16& value = values[row * columns + boost.column];
          value = to_bf16(to_float(value) * boost.factor);
        }
      }
    } else if (feed.from.index == tensor.index) {
      for (const Boost& boost : link.boosts) {
        const int row = feed.first_row + boost.column - first_row;
        if (row < 0 || row >= row_count) continue;
        for (Bf16& value : values.subspan(row * columns, columns)) {
          value = divided(value, feed.offset, boost.factor);
        }
      }
    }
  }
}

}  // namespace plimsoll
