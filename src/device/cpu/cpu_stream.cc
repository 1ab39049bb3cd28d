#include "device/cpu/cpu_stream.h"

#include <chrono>
#include <optional>

#include "base/error.h"
#include "device/cpu/attention.h"
#include "device/cpu/delta.h"
#include "device/cpu/experts.h"
#include "device/cpu/linear.h"
#include "device/cpu/patch_attention.h"
#include "device/cpu/picks.h"
#include "device/cpu/tower_rows.h"

namespace plimsoll::cpu {
namespace {

// The best of several rounds, since other work can only slow one down. `round` gives its amount.
template <typename Round>
double best_rate_per_second(const Round& round) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(100);
  double best = 0;
  do {
    const Clock::time_point start = Clock::now();
    const double amount = round();
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    best = std::max(best, amount / std::max(elapsed.count(), 1e-9));
  } while (Clock::now() < deadline);
  return best;
}

double read_bytes_per_second(const Processor& processor, std::span<const std::byte> readable) {
  // Far more than any cache holds, yet quick to read.
  const int64_t lines = std::min<int64_t>(std::ssize(readable), 2 * kGiB) / kLineBytes;
  const int tasks = 4 * processor.team.size();
  const int64_t task_lines = lines / tasks / 4 * 4;
  return best_rate_per_second([&] {
    processor.team.run(tasks, [&](int task, int /*member*/) {
      processor.kernels.read_lines(readable.data() + task * task_lines * kLineBytes, task_lines);
    });
    return static_cast<double>(tasks * task_lines * kLineBytes);
  });
}

double flops(const Processor& processor) {
  // A few milliseconds for each thread, in pieces, so that one that starts late idles no other.
  constexpr int kRounds = 1 << 16;
  const int tasks = 32 * processor.team.size();
  return best_rate_per_second([&] {
    std::atomic<double> total = 0;
    processor.team.run(tasks, [&](int /*task*/, int /*member*/) {
      total += processor.kernels.multiply_in_registers(kRounds);
    });
    return total.load();
  });
}

class CpuStream final : public Stream {
 public:
  CpuStream(const Processor& processor, const BatchLimits& limits, std::byte* storage,
            Exchange* exchange)
      : processor_(processor),
        exchange_(exchange),
        limits_(limits),
        slots_(reinterpret_cast<TokenId*>(storage)),
        results_(reinterpret_cast<PickResult*>(slots_ + limits.segments)) {}

  void launch(const Batch& batch, bool /*repeatable*/,
              const std::function<void(StepExtent)>& issue) override {
    const StepExtent extent{static_cast<int>(batch.tokens.size()),
                            static_cast<int>(batch.picks.size())};
    PLIMSOLL_CHECK(!picks_in_flight_);
    PLIMSOLL_CHECK(extent.rows <= limits_.rows && extent.picks <= extent.rows);
    for (const Pick& pick : batch.picks) PLIMSOLL_CHECK(pick.slot < limits_.segments);
    batch_ = &batch;
    if (extent.rows > 0) issue(extent);
    batch_ = nullptr;
    picks_in_flight_ = extent.picks;
  }

  void wait(std::vector<PickResult>& results) override {
    PLIMSOLL_CHECK(picks_in_flight_.has_value());
    results.assign(results_, results_ + *picks_in_flight_);
    picks_in_flight_.reset();
  }

  void run(const EmbedOp& op) override {
    const std::vector<TokenId>& tokens = batch().tokens;
    PLIMSOLL_CHECK(op.rows <= std::ssize(tokens));
    processor_.for_each_row(op.rows, [&](int row) {
      const TokenId token = (tokens[row] < 0 ? slots_[~tokens[row]] : tokens[row]) - op.first_token;
      Bf16* const output = op.output + int64_t{row} * op.table.columns;
      if (token < 0 || token >= op.table.rows) {
        std::fill_n(output, op.table.columns, Bf16{});
        return;
      }
      const auto load = is_coded(op.table.format) ? load_coded_row : load_row;
      load(op.table, token, output);
    });
  }

  void run(const LinearOp& op, std::byte* workspace) override {
    run_linear(processor_, op, workspace);
  }

  void run(const ExpertsOp& op, std::byte* workspace) override {
    run_experts(processor_, op, workspace);
  }

  void run(const AttentionOp& op, std::byte* workspace) override {
    run_attention(processor_, batch(), op, workspace);
  }

  void run(const DeltaOp& op, std::byte* workspace) override {
    run_delta(processor_, batch(), op, workspace);
  }

  void run(const GatherOp& op) override {
    PLIMSOLL_CHECK(op.first_pick + op.pick_count <= std::ssize(batch().picks));
    for (int64_t i = 0; i < op.pick_count; ++i) {
      const int64_t row = batch().picks[op.first_pick + i].row;
      std::copy_n(op.input + row * op.width, op.width, op.output + i * op.width);
    }
  }

  void run(const PickOp& op, std::byte* workspace) override {
    run_picks(processor_, batch(), op, workspace, slots_, results_);
  }

  void run(const SumOp& op) override { exchange().run(op); }
  void run(const JoinColumnsOp& op, std::byte* /*workspace*/) override { exchange().run(op); }
  void run(const SendOp& op) override { exchange().run(op); }
  void run(const ReceiveOp& op) override { exchange().run(op); }

  void run(const PatchifyOp& op) override { run_on_rows(processor_, op); }
  void run(const AddPositionsOp& op) override { run_on_rows(processor_, op); }
  void run(const NormOp& op) override { run_on_rows(processor_, op); }
  void run(const GeluOp& op) override { run_on_rows(processor_, op); }
  void run(const MoveRowsOp& op) override { run_on_rows(processor_, op); }

  void run(const PatchAttentionOp& op, std::byte* workspace) override {
    run_patch_attention(processor_, op, workspace);
  }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::copy_n(from, bytes, to);
  }

  void upload(std::byte* to, std::span<const std::byte> from) override {
    std::ranges::copy(from, to);
  }

  void download(std::span<std::byte> to, const std::byte* from) override {
    std::copy_n(from, to.size(), to.begin());
  }

  HardwareLimits measure_limits(std::span<const std::byte> readable,
                                std::span<std::byte> /*writable*/) override {
    return {read_bytes_per_second(processor_, readable), flops(processor_)};
  }

 private:
  const Batch& batch() const {
    PLIMSOLL_CHECK(batch_ != nullptr);
    return *batch_;
  }

  Exchange& exchange() const {
    PLIMSOLL_CHECK(exchange_ != nullptr);
    return *exchange_;
  }

  const Processor processor_;
  Exchange* const exchange_;
  const BatchLimits limits_;
  TokenId* const slots_;
  PickResult* const results_;
  const Batch* batch_ = nullptr;
  std::optional<int> picks_in_flight_;
};

}  // namespace

int64_t stream_storage_bytes(const BatchLimits& limits) {
  return limits.segments * int64_t{sizeof(TokenId)} + limits.rows * int64_t{sizeof(PickResult)};
}

std::unique_ptr<Stream> open_stream(const Processor& processor, const BatchLimits& limits,
                                    std::byte* storage, Exchange* exchange) {
  return std::make_unique<CpuStream>(processor, limits, storage, exchange);
}

}  // namespace plimsoll::cpu
