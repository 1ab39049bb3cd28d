// Times the CPU's products in every weight format, with random weights at the shape of three of
// Llama-3.2-1B's layers, beside bf16 and the hardware's limits. Usage: cpu_products [THREADS]
//
// One thread is timed by its own clock, which other work on the machine disturbs least.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <limits>
#include <random>

#include "device/cpu/cpu_device.h"
#include "memory/arena.h"
#include "memory/region.h"

namespace plimsoll {
namespace {

constexpr int kLayers = 3;  // too large for a cache, even at 4 bits
constexpr std::pair<int, int> kLayerShapes[] = {
    {3072, 2048}, {2048, 2048}, {16384, 2048}, {2048, 8192}};
constexpr int kWidest = 16384;
constexpr int kRowCounts[] = {1, 4, 16, 192};
constexpr int kMostRows = std::ranges::max(kRowCounts);
constexpr int64_t kMemoryBytes = 512 * kMiB;

struct NamedFormat {
  const char* name;
  WeightFormat format;
  bool is_quantised_at_load;
};

constexpr NamedFormat kFormats[] = {{"bf16", WeightFormat::kPackedBf16, true},
                                    {"int4 compact", WeightFormat::kInt4Compact, true},
                                    {"int4, 32", WeightFormat::kInt4Group32, false},
                                    {"int4, 128", WeightFormat::kInt4Group128, false},
                                    {"int4, offsets", WeightFormat::kInt4Offset, false},
                                    {"int5, offsets", WeightFormat::kInt5Offset, false},
                                    {"int6, 16", WeightFormat::kInt6Group16, false},
                                    {"int8, 32", WeightFormat::kInt8Group32, false},
                                    {"int8, 128", WeightFormat::kInt8Group128, true},
                                    {"fp8, 128", WeightFormat::kFp8Group128, true}};

void fill_randomly(std::span<Bf16> values) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::ranges::generate(values, [&] { return to_bf16(normal(random)); });
}

class Bench {
 public:
  explicit Bench(int threads)
      : threads_(threads),
        device_(open_cpu_device({.thread_count = threads})),
        ledger_("bench", kMemoryBytes),
        claim_(ledger_.open_claim()),
        memory_(device_->mapper(), claim_, Account::kWeights, kMemoryBytes),
        arena_(memory_.base(), kMemoryBytes),
        writer_(device_->open_writer()) {
    PLIMSOLL_CHECK(memory_.grow_to(kMemoryBytes) == MapResult::kMapped);
    std::memset(memory_.base(), 0, kMemoryBytes);
    const StreamSpec spec{.limits = {.rows = kMostRows, .segments = 1}};
    stream_ = device_->open_stream(
        spec, arena_.take(device_->sizing().stream_footprint(spec).storage_bytes));
    fill_randomly(input_);
  }

  void print_header() {
    const HardwareLimits limits = stream_->measure_limits({memory_.base(), kMemoryBytes}, {});
    fmt::print("{}: reads {:.1f} GB/s, multiplies floats at {:.0f} GFLOPS\n\n",
               device_->sizing().traits().name, limits.read_bytes_per_second / 1e9,
               limits.flops / 1e9);
    fmt::print("| Weights | Load, M weights/s a thread | 1 row, GB/s |");
    for (const int rows : kRowCounts) fmt::print(" {} row{}, GFLOPS |", rows, rows == 1 ? "" : "s");
    fmt::print("\n|---|---|---|");
    for (size_t i = 0; i < std::size(kRowCounts); ++i) fmt::print("---|");
    fmt::print("\n");
  }

  void print_row(const NamedFormat& named) {
    const Arena::Scope scope(arena_);
    std::vector<Matrix> matrices;
    double weights = 0;
    double bytes = 0;
    for (const auto& [rows, columns] : kLayerShapes) {
      for (int layer = 0; layer < kLayers; ++layer) {
        Matrix& matrix = matrices.emplace_back(Matrix{nullptr, rows, columns, named.format});
        const int64_t matrix_bytes = device_->sizing().matrix_bytes(matrix);
        matrix.data = arena_.take(matrix_bytes);
        weights += static_cast<double>(rows) * columns;
        bytes += static_cast<double>(matrix_bytes);
      }
    }
    fill_randomly(writer_->buffer());
    const double load_start = seconds();
    for (const Matrix& matrix : matrices) load(matrix, named.is_quantised_at_load);
    fmt::print("| {} | {:.0f} |", named.name, weights / (seconds() - load_start) / 1e6);
    for (const int rows : kRowCounts) {
      const double elapsed = best_seconds(matrices, rows);
      if (rows == 1) fmt::print(" {:.1f} |", bytes / elapsed / 1e9);
      fmt::print(" {:.0f} |", 2 * weights * rows / elapsed / 1e9);
    }
    fmt::print("\n");
  }

 private:
  double seconds() const {
    timespec now{};
    ::clock_gettime(threads_ == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
  }

  // The buffer's random bytes serve as codes too.
  void load(const Matrix& matrix, bool is_quantised_at_load) {
    constexpr int kPieceRows = 64;
    const CodedArea piece{0, kPieceRows, 0, matrix.columns};
    if (!is_quantised_at_load) {
      std::fill_n(reinterpret_cast<GroupScale*>(writer_->buffer().data()),
                  kPieceRows * piece.row_groups(matrix.format),
                  has_half_scales(matrix.format) ? GroupScale::of_halves(0.01F, 0.08F)
                                                 : GroupScale::of(matrix.format, 0.01F, 8));
    }
    for (int row = 0; row < matrix.rows; row += kPieceRows) {
      if (is_quantised_at_load) {
        writer_->write(matrix, row, kPieceRows);
      } else {
        writer_->write_coded(matrix, {row, kPieceRows, 0, matrix.columns});
      }
    }
  }

  // Each shape counts with its best time, since other work can only slow one down.
  double best_seconds(const std::vector<Matrix>& matrices, int rows) {
    std::vector<double> best(std::size(kLayerShapes), std::numeric_limits<double>::infinity());
    for (int round = 0; round < (rows < kMostRows ? 3 : 1); ++round) {
      for (size_t i = 0; i < matrices.size(); ++i) {
        const Arena::Scope scope(arena_);
        const LinearOp op{
            .input = input_.data(), .rows = rows, .weight = matrices[i], .output = output_.data()};
        std::byte* const workspace = arena_.take(device_->sizing().workspace_bytes(op));
        const double start = seconds();
        stream_->run(op, workspace);
        best[i / kLayers] = std::min(best[i / kLayers], seconds() - start);
      }
    }
    double total = 0;
    for (const double elapsed : best) total += kLayers * elapsed;
    return total;
  }

  const int threads_;
  const std::unique_ptr<Device> device_;
  const Ledger ledger_;
  const Claim claim_;
  Region memory_;
  Arena arena_;
  const std::unique_ptr<WeightWriter> writer_;
  std::unique_ptr<Stream> stream_;
  std::vector<Bf16> input_ = std::vector<Bf16>(size_t{kMostRows} * kWidest);
  std::vector<Bf16> output_ = input_;
};

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) try {
  plimsoll::Bench bench(argc > 1 ? std::atoi(argv[1]) : 1);
  bench.print_header();
  for (const auto& format : plimsoll::kFormats) bench.print_row(format);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
