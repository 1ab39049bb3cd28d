// The pairs of a row and an expert are sorted by expert, and pass both products in waves of bounded
// size. A row adds up its results in the order of its experts, whatever else is in the batch.

#include "device/cpu/experts.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "device/cpu/expert_choices.h"
#include "device/cpu/linear.h"

namespace plimsoll::cpu {
namespace {

constexpr int kMostWavePairs = 4 * kMostTaskRows;
constexpr int kTasksPerThread = 4;

// Products start on the border of a strip. Where experts do not, each is computed from the border
// before it, and the sums up to its first row are not used.
struct ExpertRows {
  int count;   // of one expert
  int stride;  // between the sums of two pairs

  explicit ExpertRows(int rows)
      : count(rows), stride(rows % kWidestStrip == 0 ? rows : rows + kWidestStrip) {}

  int lead(int expert) const { return expert * count % kWidestStrip; }

  Matrix part_of(Matrix matrix, int expert) const {
    const int border = expert * count - lead(expert);
    matrix.data += is_coded(matrix.format)
                       ? CodedPanels(matrix).group_offset(border, 0)
                       : panel_index(border, 0, matrix.columns) * int64_t{sizeof(Bf16)};
    matrix.rows = stride;
    return matrix;
  }
};

// Offsets in bytes. There is room for every pair, since all may choose the experts that are here.
struct Workspace {
  int64_t thread_sums;  // a count of floats
  int64_t total_bytes = 0;
  int64_t pairs;
  int64_t sorted_pairs;
  int64_t totals;
  int64_t operands;
  int64_t results;
  int64_t gated;
  int64_t sums;

  Workspace(const ExpertsOp& op, const KernelSet& kernels, int thread_count)
      : thread_sums(int64_t{std::min(op.rows, kMostTaskRows)} * kSumsPerRow) {
    const int64_t pair_count = int64_t{op.rows} * op.routing.chosen_count;
    const int64_t wave_pairs = std::min<int64_t>(pair_count, kMostWavePairs);
    pairs = take<ExpertPair>(pair_count);
    sorted_pairs = take<ExpertPair>(pair_count);
    totals = take<float>(int64_t{op.rows} * op.hidden_size());
    operands = take<std::byte>(wave_pairs * std::max(row_operands_bytes(op.gate_up, kernels),
                                                     row_operands_bytes(op.down, kernels)));
    results = take<float>(wave_pairs * std::max(ExpertRows(2 * op.width()).stride,
                                                ExpertRows(op.hidden_size()).stride));
    gated = take<Bf16>(wave_pairs * op.width());
    sums = take<float>(thread_count * thread_sums);
  }

  template <typename T>
  int64_t take(int64_t count) {
    const int64_t bytes = round_up(count * int64_t{sizeof(T)}, int64_t{kLineBytes});
    return std::exchange(total_bytes, total_bytes + bytes);
  }
};

class Wave {
 public:
  Wave(const Processor& processor, const ExpertsOp& op, const Workspace& layout,
       std::byte* workspace, std::span<const ExpertPair> pairs)
      : processor_(processor),
        op_(op),
        layout_(layout),
        workspace_(workspace),
        pairs_(pairs),
        pair_count_(static_cast<int>(pairs.size())),
        results_(reinterpret_cast<float*>(workspace + layout.results)) {
    for (int pair = 0; pair < pair_count_; ++pair) {
      if (pair == 0 || pairs[pair].expert != pairs[pair - 1].expert ||
          pair - group_starts_[group_count_ - 1] == kMostTaskRows) {
        group_starts_[group_count_++] = pair;
      }
    }
    group_starts_[group_count_] = pair_count_;
  }

  void add_to(float* totals) const {
    const int64_t hidden_size = op_.hidden_size();
    const ExpertRows gate_up_rows(2 * op_.width());
    const ExpertRows down_rows(op_.hidden_size());
    multiply(op_.gate_up, gate_up_rows, op_.norm,
             [&](int pair) { return op_.input + pairs_[pair].row * hidden_size; });
    multiply(op_.down, down_rows, {}, [&](int pair) { return gate(pair, gate_up_rows); });

    // By columns, since a row may have several pairs here.
    constexpr int64_t kTaskColumns = 256;
    const auto task_count = static_cast<int>(ceil_div(hidden_size, kTaskColumns));
    processor_.team.run(task_count, [&](int task, int /*member*/) {
      const int64_t end = std::min((task + 1) * kTaskColumns, hidden_size);
      for (int pair = 0; pair < pair_count_; ++pair) {
        const float* const result = result_of(pair, down_rows);
        const float weight = pairs_[pair].weight;
        float* const total = totals + pairs_[pair].row * hidden_size;
        for (int64_t at = task * kTaskColumns; at < end; ++at) total[at] += weight * result[at];
      }
    });
  }

 private:
  const float* result_of(int pair, const ExpertRows& rows) const {
    return results_ + int64_t{pair} * rows.stride + rows.lead(pairs_[pair].expert);
  }

  const Bf16* gate(int pair, const ExpertRows& rows) const {
    const int64_t width = op_.width();
    const float* const gates = result_of(pair, rows);
    Bf16* const gated = reinterpret_cast<Bf16*>(workspace_ + layout_.gated) + pair * width;
    for (int64_t at = 0; at < width; ++at) {
      gated[at] = to_bf16(gates[at] / (1 + std::exp(-gates[at])) * gates[width + at]);
    }
    return gated;
  }

  // Fills the results with each pair's input times its expert's rows.
  template <typename InputOf>
  void multiply(const Matrix& matrix, const ExpertRows& rows, const RmsNorm& norm,
                const InputOf& input_of) const {
    const auto multiply_with = [&](const auto& kernels) {
      std::byte* const operands = workspace_ + layout_.operands;
      const int64_t slice_bytes = slice_operands_bytes(matrix.format, processor_.kernels);
      processor_.for_each_row(pair_count_, [&](int pair) {
        const LinearOp op{input_of(pair), pair_count_, norm, matrix};
        kernels.prepare_row(op, 0, operands + pair * slice_bytes);
      });
      multiply_groups(matrix, rows, kernels.strip_outputs, kernels.multiply);
    };
    is_coded(matrix.format) ? multiply_with(processor_.coded_kernels)
                            : multiply_with(processor_.kernels);
  }

  void multiply_groups(const Matrix& matrix, const ExpertRows& rows, int strip_outputs,
                       decltype(KernelSet::multiply) kernel) const {
    const int parts = std::min(ceil_div(kTasksPerThread * processor_.team.size(), group_count_),
                               ceil_div(rows.count, strip_outputs));
    auto* const sums = reinterpret_cast<float*>(workspace_ + layout_.sums);
    processor_.team.run(group_count_ * parts, [&](int task, int member) {
      const int first_pair = group_starts_[task / parts];
      const int expert = pairs_[first_pair].expert;
      const int end_output = rows.lead(expert) + rows.count;
      const int first_strip = rows.lead(expert) / strip_outputs;
      const int strips = ceil_div(end_output, strip_outputs) - first_strip;
      const auto output_at = [&](int part) {
        return std::min((first_strip + strips * part / parts) * strip_outputs, end_output);
      };
      const LinearOp op{.rows = pair_count_,
                        .weight = rows.part_of(matrix, expert),
                        .epilogue = Epilogue::kStoreFloat,
                        .output = results_};
      kernel({.op = op,
              .operands = workspace_ + layout_.operands,
              .sums = sums + member * layout_.thread_sums,
              .first_row = first_pair,
              .row_count = group_starts_[task / parts + 1] - first_pair,
              .first_output = output_at(task % parts),
              .end_output = output_at(task % parts + 1)});
    });
  }

  const Processor& processor_;
  const ExpertsOp& op_;
  const Workspace& layout_;
  std::byte* const workspace_;
  const std::span<const ExpertPair> pairs_;
  const int pair_count_;
  float* const results_;
  // A group is the pairs of one expert that a task takes together.
  std::array<int, kMostWavePairs + 1> group_starts_{};
  int group_count_ = 0;
};

}  // namespace

int64_t experts_workspace_bytes(const ExpertsOp& op, const KernelSet& kernels, int thread_count) {
  const Routing& routing = op.routing;
  PLIMSOLL_CHECK(routing.expert_count <= Routing::kMostExperts);
  PLIMSOLL_CHECK(routing.chosen_count <= routing.expert_count);
  for (const Matrix& matrix : {op.gate_up, op.down}) {
    PLIMSOLL_CHECK(matrix.format != WeightFormat::kPlainBf16 && !matrix.is_reordered);
  }
  return Workspace(op, kernels, thread_count).total_bytes;
}

void run_experts(const Processor& processor, const ExpertsOp& op, std::byte* workspace) {
  const Workspace layout(op, processor.kernels, processor.team.size());
  const int64_t hidden_size = op.hidden_size();
  const int64_t chosen_count = op.routing.chosen_count;
  auto* const pairs = reinterpret_cast<ExpertPair*>(workspace + layout.pairs);
  auto* const totals = reinterpret_cast<float*>(workspace + layout.totals);
  processor.for_each_row(op.rows, [&](int row) {
    choose_experts(op, row, pairs + row * chosen_count);
    std::fill_n(totals + row * hidden_size, hidden_size, 0.0F);
  });

  std::span<const ExpertPair> waiting =
      sort_held_pairs(std::span(pairs, op.rows * chosen_count), op.held_count(),
                      reinterpret_cast<ExpertPair*>(workspace + layout.sorted_pairs));
  while (!waiting.empty()) {
    const size_t count = std::min<size_t>(waiting.size(), kMostWavePairs);
    Wave(processor, op, layout, workspace, waiting.first(count)).add_to(totals);
    waiting = waiting.subspan(count);
  }

  const bool adds = op.epilogue == Epilogue::kAdd;
  processor.for_each_row(op.rows, [&](int row) {
    for (int64_t at = row * hidden_size; at < (row + 1) * hidden_size; ++at) {
      op.output[at] = to_bf16(totals[at] + (adds ? to_float(op.output[at]) : 0));
    }
  });
}

}  // namespace plimsoll::cpu
