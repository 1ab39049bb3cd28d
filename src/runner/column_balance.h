#pragma once

// Training leaves small weights where a matrix's inputs are large, so those are the weights that
// matter most, and that 4 bits shared with 31 neighbours keep worst. Such a quiet column is
// multiplied before it is quantised, and the row that feeds it is divided by as much.

#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "checkpoint/safetensors.h"
#include "models/model_spec.h"

namespace plimsoll {

class ColumnBalance {
 public:
  // It concerns the feeds whose first matrix is kInt4Compact.
  ColumnBalance(const ModelSpec& model, const Safetensors& checkpoint);

  // Finds the quiet columns from a sample of rows. Threads that call it at once share the work,
  // and each returns when all is done. The result does not depend on the size of `buffer`.
  // `between_feeds` may throw, to cancel.
  void measure(std::span<Bf16> buffer, const std::function<void()>& between_feeds = [] {});

  // Changes whole rows of a tensor, as they were read. Call measure() first.
  void apply(TensorId tensor, int first_row, std::span<Bf16> values) const;

 private:
  struct Boost {
    int column;
    float factor;
  };

  struct Link {
    explicit Link(const Feed& its_feed) : feed(its_feed) {}

    const Feed& feed;
    std::mutex mutex;
    bool is_measured = false;
    std::vector<Boost> boosts;
  };

  void measure_once(Link& link, std::span<Bf16> buffer) const;

  const ModelSpec& model_;
  const Safetensors& checkpoint_;
  std::deque<Link> links_;
};

}  // namespace plimsoll
