#pragma once

#include <vector>

#include "device/rig.h"

namespace plimsoll {

struct LayerSpec {
  AttentionShape shape;
  bool has_norms = false;
  int rotary_pairs = -1;  // by default, the whole head turns
  int rotary_axes = 1;
  float rotary_scale = 1;
  float norm_offset = 0;
};

// The next rows of one sequence.
struct Chunk {
  int sequence = 0;
  int rows = 0;
};

// Sequences that grow through attention layers, one layer for each cache group. A token's q, k and
// v are a row of the layer's table, and each sequence counts through the tokens from its own start.
class AttentionRig : public Rig {
 public:
  static constexpr int kVocabulary = 248;

  // `page_seed` decides which pages the sequences get. `later_groups` follow the layers' own.
  AttentionRig(Device& device, const std::vector<LayerSpec>& specs, int page_count,
               uint64_t page_seed = 0, const std::vector<CacheShape>& later_groups = {});

  // Sequences are numbered from 0.
  void add_sequence(int first_position = 0);
  // Adds a sequence that shares the other's full pages, and has a copy of its last one.
  void fork(int sequence);

  // Gives the chunks their pages, and takes away those that a window has left behind.
  Batch next_batch(const std::vector<Chunk>& chunks);
  // All but the buffers.
  AttentionOp op(int layer, int rows) const;
  int layer_count() const { return static_cast<int>(layers_.size()); }
  const std::vector<Bf16>& table(int layer) const { return layers_[layer].table; }

  // Each layer's output.
  std::vector<std::vector<Bf16>> run(const Batch& batch);
  // Runs one step and compares it with the reference.
  void check(const std::vector<Chunk>& chunks);
  // Runs a long prompt without comparing.
  void prefill(int sequence, int rows);
  void expect_output(int layer, const std::vector<Chunk>& chunks, const Batch& batch,
                     std::span<const Bf16> output);
  void expect_free_pages_untouched();

 private:
  struct Layer {
    LayerSpec spec;
    AttentionOp op;
    std::vector<Bf16> table;
    std::vector<Bf16> q_norm;
    std::vector<Bf16> k_norm;
    std::vector<RotaryPair> pairs;
    std::vector<int32_t> free_pages;
  };

  struct ReferenceToken {
    std::vector<double> key;
    std::vector<double> value;
    double key_length;
    std::vector<double> key_doubts;  // in an 8-bit cache, for channels that may round either way
  };

  struct Cache {
    std::vector<int32_t> pages;
    int first_block = 0;
    std::vector<ReferenceToken> reference;  // [token, KV head]
  };

  struct Sequence {
    TokenId first_token;
    int first_position;
    int length = 0;
    std::vector<Cache> caches;

    TokenId token(int index) const { return (first_token + index) % kVocabulary; }
    Position position(int index) const;
  };

  Layer make_layer(const LayerSpec& spec, int page_count, uint64_t page_seed);
  void extend_pages(Layer& layer, Cache& cache, const Segment& segment, PageTable& table);
  static std::vector<double> reference_head(const Layer& layer, const Sequence& sequence, int token,
                                            int head);
  static ReferenceToken reference_token(const Layer& layer, const Sequence& sequence, int token,
                                        int kv_head);
  void add_reference_row(int layer, Sequence& sequence, int token, std::vector<Expected>& expected);

  std::vector<Layer> layers_;
  std::vector<Sequence> sequences_;
};

// The table's row for each of the batch's tokens.
template <typename T>
std::vector<T> rows_of_tokens(const std::vector<T>& table, const Batch& batch) {
  const size_t width = table.size() / AttentionRig::kVocabulary;
  std::vector<T> rows;
  for (const TokenId token : batch.tokens) {
    rows.insert(rows.end(), table.data() + token * width, table.data() + (token + 1) * width);
  }
  return rows;
}

double dot(const std::vector<double>& left, const std::vector<double>& right);
void add_scaled(std::vector<double>& sums, double factor, const std::vector<double>& values);

}  // namespace plimsoll
