#include "device/attention_rig.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/fp8.h"

namespace plimsoll {
namespace {

// Large, and different for the two norms, so that a mix-up shows.
constexpr float kQueryEpsilon = 0.25F;
constexpr float kKeyEpsilon = 0.75F;
// Queries, keys and values are uniform within this, so scores spread by about 1.3.
constexpr float kBound = 2;

std::vector<CacheShape> shapes_of(const std::vector<LayerSpec>& specs,
                                  const std::vector<CacheShape>& later) {
  std::vector<CacheShape> shapes;
  for (const LayerSpec& spec : specs) shapes.emplace_back(spec.shape);
  shapes.insert(shapes.end(), later.begin(), later.end());
  return shapes;
}

double in_fp8(double value) {
  return to_float(to_fp8(to_float(to_bf16(static_cast<float>(value)))));
}

int first_seen_token(const AttentionShape& shape, int token) {
  return shape.window_tokens > 0 ? std::max(token + 1 - shape.window_tokens, 0) : 0;
}

int32_t take_page(std::vector<int32_t>& free_pages) {
  PLIMSOLL_CHECK(!free_pages.empty());
  const int32_t page = free_pages.back();
  free_pages.pop_back();
  return page;
}

}  // namespace

double dot(const std::vector<double>& left, const std::vector<double>& right) {
  double sum = 0;
  const double* b = right.data();
  for (const double *a = left.data(), *end = a + left.size(); a != end; ++a) sum += *a * *b++;
  return sum;
}

void add_scaled(std::vector<double>& sums, double factor, const std::vector<double>& values) {
  const double* value = values.data();
  for (double *sum = sums.data(), *end = sum + sums.size(); sum != end; ++sum) {
    *sum += factor * *value++;
  }
}

AttentionRig::AttentionRig(Device& device, const std::vector<LayerSpec>& specs, int page_count,
                           uint64_t page_seed, const std::vector<CacheShape>& later_groups)
    : Rig(device, shapes_of(specs, later_groups)) {
  for (const LayerSpec& spec : specs) layers_.push_back(make_layer(spec, page_count, page_seed));
}

AttentionRig::Layer AttentionRig::make_layer(const LayerSpec& spec, int page_count,
                                             uint64_t page_seed) {
  const AttentionShape shape = spec.shape;
  const int group = static_cast<int>(layers_.size());
  Layer layer{
      .spec = spec,
      .table = random_bf16(int64_t{kVocabulary} * shape.qkv_width(), group, -kBound, kBound),
      .q_norm =
          random_bf16(shape.head_size, 10, 0.75F - spec.norm_offset, 1.75F - spec.norm_offset),
      .k_norm =
          random_bf16(shape.head_size, 11, 0.75F - spec.norm_offset, 1.75F - spec.norm_offset)};
  const int pair_count = spec.rotary_pairs < 0 ? shape.head_size / 2 : spec.rotary_pairs;
  for (int i = 0; i < pair_count; ++i) {
    const double radians = std::pow(10000.0, -static_cast<double>(i) / pair_count);
    layer.pairs.push_back({static_cast<float>(radians), i % spec.rotary_axes});
  }
  layer.op = {
      .shape = shape, .cache_group = group, .pages = poisoned(page_count * shape.page_bytes())};
  if (pair_count > 0) layer.op.rotary = {upload(layer.pairs), pair_count, spec.rotary_scale};
  if (spec.has_norms) {
    layer.op.q_norm = {plain_vector(layer.q_norm), kQueryEpsilon, spec.norm_offset};
    layer.op.k_norm = {plain_vector(layer.k_norm), kKeyEpsilon, spec.norm_offset};
  }
  for (int32_t page = 0; page < page_count; ++page) layer.free_pages.push_back(page);
  std::shuffle(layer.free_pages.begin(), layer.free_pages.end(),
               std::mt19937_64(page_seed * 8 + group));
  return layer;
}

Position AttentionRig::Sequence::position(int index) const {
  return {first_position + index, first_position + index / 5, first_position + 7 * (index % 5)};
}

void AttentionRig::add_sequence(int first_position) {
  sequences_.push_back({.first_token = static_cast<TokenId>(sequences_.size()) * 37,
                        .first_position = first_position,
                        .caches = std::vector<Cache>(layers_.size())});
}

void AttentionRig::fork(int sequence) {
  Sequence copy = sequences_[sequence];
  for (size_t index = 0; index < layers_.size() && copy.length % kBlockTokens != 0; ++index) {
    Layer& layer = layers_[index];
    const int64_t bytes = layer.spec.shape.page_bytes();
    int32_t& page = copy.caches[index].pages.back();
    const std::byte* const from = layer.op.pages + page * bytes;
    page = take_page(layer.free_pages);
    stream().copy(layer.op.pages + page * bytes, from, bytes);
  }
  // From here on it has other tokens, so its history must be worked out first.
  std::vector<Expected> unused;
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    add_reference_row(layer, copy, copy.length - 1, unused);
  }
  copy.first_token += 101;
  sequences_.push_back(std::move(copy));
}

void AttentionRig::extend_pages(Layer& layer, Cache& cache, const Segment& segment,
                                PageTable& table) {
  const AttentionShape shape = layer.spec.shape;
  const int first_block = first_seen_token(shape, segment.cached_tokens) / kBlockTokens;
  for (; cache.first_block < first_block; ++cache.first_block) {
    poison(layer.op.pages + cache.pages.front() * shape.page_bytes(), shape.page_bytes());
    layer.free_pages.push_back(cache.pages.front());
    cache.pages.erase(cache.pages.begin());
  }
  const int end_block = ceil_div(segment.cached_tokens + segment.row_count, kBlockTokens);
  while (first_block + std::ssize(cache.pages) < end_block) {
    cache.pages.push_back(take_page(layer.free_pages));
  }
  table.pages.insert(table.pages.end(), cache.pages.begin(), cache.pages.end());
  table.offsets.push_back(static_cast<int32_t>(table.pages.size()));
  table.first_blocks.push_back(first_block);
}

Batch AttentionRig::next_batch(const std::vector<Chunk>& chunks) {
  Batch batch;
  batch.page_tables.resize(layers_.size());
  for (const Chunk& chunk : chunks) {
    Sequence& sequence = sequences_[chunk.sequence];
    const Segment segment{static_cast<int32_t>(batch.tokens.size()), chunk.rows, sequence.length};
    batch.segments.push_back(segment);
    for (int row = 0; row < chunk.rows; ++row, ++sequence.length) {
      batch.tokens.push_back(sequence.token(sequence.length));
      batch.positions.push_back(sequence.position(sequence.length));
    }
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      extend_pages(layers_[layer], sequence.caches[layer], segment, batch.page_tables[layer]);
    }
  }
  return batch;
}

AttentionOp AttentionRig::op(int layer, int rows) const {
  AttentionOp op = layers_[layer].op;
  op.rows = rows;
  return op;
}

std::vector<std::vector<Bf16>> AttentionRig::run(const Batch& batch) {
  const Scope scope(*this);
  const auto rows = static_cast<int>(batch.tokens.size());
  const auto output_count = [&](const AttentionOp& op) {
    return int64_t{rows} * op.shape.heads * op.shape.head_size;
  };
  std::vector<std::pair<AttentionOp, std::byte*>> calls;
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    AttentionOp call = op(layer, rows);
    call.qkv = upload(rows_of_tokens(table(layer), batch));
    call.output = poisoned<Bf16>(output_count(call));
    calls.emplace_back(call, workspace(call));
  }
  step(batch, [&] {
    for (const auto& [call, workspace] : calls) stream().run(call, workspace);
  });
  std::vector<std::vector<Bf16>> outputs;
  for (const auto& [call, workspace] : calls) {
    outputs.push_back(download(call.output, output_count(call)));
  }
  return outputs;
}

void AttentionRig::check(const std::vector<Chunk>& chunks) {
  const Batch batch = next_batch(chunks);
  const std::vector<std::vector<Bf16>> outputs = run(batch);
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    expect_output(layer, chunks, batch, outputs[layer]);
  }
}

void AttentionRig::prefill(int sequence, int rows) {
  for (; rows > 0; rows -= kLimits.rows) {
    run(next_batch({{sequence, std::min(rows, kLimits.rows)}}));
  }
}

std::vector<double> AttentionRig::reference_head(const Layer& layer, const Sequence& sequence,
                                                 int token, int head) {
  const AttentionShape shape = layer.spec.shape;
  const int gates_before = shape.is_gated ? std::min(head, shape.heads) : 0;
  const int start =
      sequence.token(token) * shape.qkv_width() + (head + gates_before) * shape.head_size;
  std::vector<double> values = to_doubles(std::span(layer.table).subspan(start, shape.head_size));
  if (head >= shape.heads + shape.kv_heads) return values;

  if (layer.spec.has_norms) {
    const bool is_query = head < shape.heads;
    const double scale = 1 / std::sqrt(dot(values, values) / shape.head_size +
                                       (is_query ? kQueryEpsilon : kKeyEpsilon));
    for (int i = 0; i < shape.head_size; ++i) {
      values[i] *=
          scale * (layer.spec.norm_offset + to_float((is_query ? layer.q_norm : layer.k_norm)[i]));
    }
  }
  const Position position = sequence.position(token);
  double* first = values.data();
  double* second = first + layer.pairs.size();
  for (const RotaryPair& pair : layer.pairs) {
    // The angle is a float, as it was when the models were trained.
    const double angle = static_cast<float>(position.axes[pair.axis]) * pair.radians_per_position;
    const double cosine = std::cos(angle) * layer.spec.rotary_scale;
    const double sine = std::sin(angle) * layer.spec.rotary_scale;
    const double turned = *first * cosine - *second * sine;
    *second = *second * cosine + *first * sine;
    *first++ = turned;
    ++second;
  }
  return values;
}

AttentionRig::ReferenceToken AttentionRig::reference_token(const Layer& layer,
                                                           const Sequence& sequence, int token,
                                                           int kv_head) {
  const AttentionShape shape = layer.spec.shape;
  const int head = shape.heads + kv_head;
  ReferenceToken result{.key = reference_head(layer, sequence, token, head),
                        .value = reference_head(layer, sequence, token, head + shape.kv_heads)};
  if (shape.cache_format == CacheFormat::kFp8) {
    constexpr double kFloatError = 1e-4;  // of a key that was normalised and turned in floats
    for (double& value : result.value) value = in_fp8(value);
    for (double& key : result.key) {
      result.key_doubts.push_back(in_fp8(key + kFloatError) - in_fp8(key - kFloatError));
      key = in_fp8(key);
    }
  }
  result.key_length = std::sqrt(dot(result.key, result.key));
  return result;
}

void AttentionRig::add_reference_row(int layer_index, Sequence& sequence, int token,
                                     std::vector<Expected>& expected) {
  const Layer& layer = layers_[layer_index];
  const AttentionShape shape = layer.spec.shape;
  std::vector<ReferenceToken>& history = sequence.caches[layer_index].reference;
  for (int i = static_cast<int>(history.size()); i < (token + 1) * shape.kv_heads; ++i) {
    history.push_back(reference_token(layer, sequence, i / shape.kv_heads, i % shape.kv_heads));
  }

  for (int head = 0; head < shape.heads; ++head) {
    const std::vector<double> query = reference_head(layer, sequence, token, head);
    const double query_length = std::sqrt(dot(query, query));
    std::vector<double> query_sizes = query;
    for (double& size : query_sizes) size = std::fabs(size);
    std::vector<double> sums(shape.head_size);
    double total = 0;
    double error_squares = 0;
    for (int seen = first_seen_token(shape, token); seen <= token; ++seen) {
      const ReferenceToken& other =
          history[seen * shape.kv_heads + head / (shape.heads / shape.kv_heads)];
      const double weight = std::exp(dot(query, other.key) / std::sqrt(shape.head_size));
      total += weight;
      add_scaled(sums, weight, other.value);
      // One standard deviation of the weight's error, from rounding q, k and the weight itself.
      const double error =
          weight * kBf16Error * (0.5 + query_length * other.key_length / shape.head_size);
      const double doubt = weight * dot(other.key_doubts, query_sizes) / std::sqrt(shape.head_size);
      // A doubt is a bound, and moves the mean by at most twice the largest value.
      error_squares += error * error + doubt * doubt / 4;
    }
    // Four of them at the largest value are seven at a typical one.
    const double spread = 4 * kBound * std::sqrt(error_squares) / total;
    const Bf16* const gates = layer.table.data() + sequence.token(token) * shape.qkv_width() +
                              head * shape.q_stride() + shape.head_size;
    // A gated output is rounded once more.
    const double rounding = (shape.is_gated ? 3 : 2) * kBf16Error;
    for (int i = 0; i < shape.head_size; ++i) {
      const double gate = shape.is_gated ? 1 / (1 + std::exp(-to_float(gates[i]))) : 1;
      const double mean = sums[i] / total;
      expected.push_back({gate * mean, gate * (spread + rounding * std::fabs(mean))});
    }
  }
}

void AttentionRig::expect_output(int layer, const std::vector<Chunk>& chunks, const Batch& batch,
                                 std::span<const Bf16> output) {
  const AttentionShape shape = layers_[layer].spec.shape;
  const size_t width = static_cast<size_t>(shape.heads) * shape.head_size;
  for (size_t index = 0; index < chunks.size(); ++index) {
    const Segment segment = batch.segments[index];
    std::vector<Expected> expected;
    for (int row = 0; row < segment.row_count; ++row) {
      add_reference_row(layer, sequences_[chunks[index].sequence], segment.cached_tokens + row,
                        expected);
    }
    const auto found = output.subspan(segment.first_row * width, segment.row_count * width);
    EXPECT_TRUE(all_near(to_doubles(found), expected)) << fmt::format(
        "segment {} of {}: {} rows after {} tokens; {} heads on {} of size {}, window {}", index,
        chunks.size(), segment.row_count, segment.cached_tokens, shape.heads, shape.kv_heads,
        shape.head_size, shape.window_tokens);
  }
}

void AttentionRig::expect_free_pages_untouched() {
  for (const Layer& layer : layers_) {
    const int64_t bytes = layer.spec.shape.page_bytes();
    for (const int32_t page : layer.free_pages) {
      EXPECT_TRUE(is_poisoned(layer.op.pages + page * bytes, bytes)) << "page " << page;
    }
  }
}

}  // namespace plimsoll
