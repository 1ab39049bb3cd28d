// Times a GPU's products at the shapes of Llama-3.1-8B, with random weights, beside the hardware's
// limit. Usage: gpu_products [ROWS...]. The peer is cuBLASLt, which has the bf16 column from 17
// rows on, SwiGLU apart; PLIMSOLL_CUDA_PRODUCTS=own gives that column to our kernels.
//
// A time covers the whole operation, with its norm and its epilogue. A card slows down under load,
// so the columns of a line are timed in turn, and each counts with its median.

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <random>

#include "base/arithmetic.h"
#include "device/gpu.h"
#include "memory/arena.h"
#include "memory/region.h"

namespace plimsoll {
namespace {

struct Shape {
  const char* name;
  int outputs;
  int columns;
  bool has_norm;
  Epilogue epilogue;
};

constexpr Shape kShapes[] = {{"qkv", 6144, 4096, true, Epilogue::kStore},
                             {"output", 4096, 4096, false, Epilogue::kAdd},
                             {"gate, up", 28672, 4096, true, Epilogue::kSwiGlu},
                             {"down", 4096, 14336, false, Epilogue::kAdd},
                             {"head", 128256, 4096, true, Epilogue::kStoreFloat}};
constexpr int kMostLogitRows = 1024;

struct Kind {
  const char* name;
  WeightFormat format;
  bool rounds_inputs = false;
};

constexpr Kind kKinds[] = {
    {"bf16", WeightFormat::kPackedBf16},          {"fp8 x fp8", WeightFormat::kFp8Group128, true},
    {"int4 compact", WeightFormat::kInt4Compact}, {"int4, offsets", WeightFormat::kInt4Offset},
    {"int5, offsets", WeightFormat::kInt5Offset}, {"int6, 16", WeightFormat::kInt6Group16},
    {"int8, 128", WeightFormat::kInt8Group128},   {"fp8, 128", WeightFormat::kFp8Group128}};

constexpr int kMostRows = 8192;
constexpr int64_t kMemoryBytes = 8 * kGiB;
constexpr int64_t kRotatedBytes = 160 * kMiB;  // too much for the L2 cache
constexpr int64_t kActivationsBytes = 512 * kMiB;

class Bench {
 public:
  explicit Bench(Gpu& gpu)
      : device_(gpu.open()),
        ledger_("bench", kMemoryBytes),
        claim_(ledger_.open_claim()),
        memory_(device_->mapper(), claim_, Account::kWeights, kMemoryBytes),
        arena_(memory_.base(), kMemoryBytes),
        writer_(device_->open_writer()) {
    if (memory_.grow_to(kMemoryBytes) != MapResult::kMapped) {
      fail_input("the GPU does not have {} free", format_byte_size(kMemoryBytes));
    }
    const StreamSpec spec{.limits = {.rows = 1, .segments = 1}};
    stream_ = device_->open_stream(
        spec, arena_.take(device_->sizing().stream_footprint(spec).storage_bytes));
    std::mt19937 random(1);
    std::normal_distribution<float> normal(0, 0.02F);
    std::ranges::generate(writer_->buffer(), [&] { return to_bf16(normal(random)); });
    constexpr int kColumns = 4096;
    input_ = write({nullptr, kActivationsBytes / sizeof(Bf16) / kColumns, kColumns}).data;
    output_ = arena_.take(kActivationsBytes);
    workspace_ = arena_.take(2 * kActivationsBytes);
    batch_.tokens = {0};
    batch_.positions = {{}};
    batch_.segments = {{.first_row = 0, .row_count = 1}};
  }

  HardwareLimits measure_limits() {
    return stream_->measure_limits({input_, kActivationsBytes}, {output_, kActivationsBytes});
  }

  Arena& arena() { return arena_; }

  // Copies of one matrix.
  std::vector<Matrix> load(const Shape& shape, const Kind& kind) {
    std::vector matrices{write({.rows = shape.outputs,
                                .columns = shape.columns,
                                .format = kind.format,
                                .rounds_inputs = kind.rounds_inputs})};
    const int64_t bytes = device_->sizing().matrix_bytes(matrices[0]);
    while (bytes * std::ssize(matrices) < kRotatedBytes) {
      matrices.push_back(matrices[0]);
      matrices.back().data = arena_.take(bytes);
      stream_->copy(matrices.back().data, matrices[0].data, bytes);
    }
    return matrices;
  }

  int64_t bytes_of(const Matrix& matrix) const { return device_->sizing().matrix_bytes(matrix); }

  // Two steps are queued, and the second is timed from the end of the first.
  double seconds(const Shape& shape, const std::vector<Matrix>& matrices, int rows, int repeats) {
    LinearOp op{.input = reinterpret_cast<const Bf16*>(input_),
                .rows = rows,
                .epilogue = shape.epilogue,
                .output = output_};
    if (shape.has_norm) op.norm = {op.input, 1e-5F, 1};
    const auto multiply = [&](int count) {
      for (int index = 0; index < count; ++index) {
        op.weight = matrices[turn_++ % matrices.size()];
        PLIMSOLL_CHECK(device_->sizing().workspace_bytes(op) <= 2 * kActivationsBytes);
        stream_->run(op, workspace_);
      }
    };
    stream_->launch(batch_, false, [&](StepExtent) {
      multiply(1);
      // These last until the host has queued the second step.
      for (int index = 0; index <= repeats / 16; ++index)
        stream_->copy(workspace_, input_, kActivationsBytes);
      multiply(1);
    });
    stream_->launch(batch_, false, [&](StepExtent) { multiply(repeats); });
    std::vector<PickResult> none;
    stream_->wait(none);
    const auto start = std::chrono::steady_clock::now();
    stream_->wait(none);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           repeats;
  }

 private:
  Matrix write(Matrix matrix) {
    matrix.data = arena_.take(bytes_of(matrix));
    // Nothing is quantised to these at load, so the input's random bytes stand in for their codes.
    if (has_half_scales(matrix.format)) {
      stream_->copy(matrix.data, input_, bytes_of(matrix));
      return matrix;
    }
    const auto most_rows = static_cast<int>(std::ssize(writer_->buffer()) / matrix.columns);
    for (int row = 0; row < matrix.rows; row += most_rows) {
      writer_->write(matrix, row, std::min(most_rows, matrix.rows - row));
    }
    return matrix;
  }

  const std::unique_ptr<Device> device_;
  const Ledger ledger_;
  const Claim claim_;
  Region memory_;
  Arena arena_;
  const std::unique_ptr<WeightWriter> writer_;
  std::unique_ptr<Stream> stream_;
  Batch batch_;
  std::byte* input_ = nullptr;
  std::byte* output_ = nullptr;
  std::byte* workspace_ = nullptr;
  size_t turn_ = 0;
};

void print_row(Bench& bench, const HardwareLimits& limits, const Shape& shape,
               const std::vector<std::vector<Matrix>>& loaded, int rows) {
  constexpr int kRounds = 3;
  const double flops = 2.0 * rows * shape.outputs * shape.columns;
  const double limit_seconds =
      std::max(flops / limits.flops,
               static_cast<double>(bench.bytes_of(loaded[0][0])) / limits.read_bytes_per_second);
  const int repeats = std::clamp(static_cast<int>(2e-3 / limit_seconds), 2, 100);
  std::vector<std::array<double, kRounds>> seconds(loaded.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t kind = 0; kind < loaded.size(); ++kind)
      seconds[kind][round] = bench.seconds(shape, loaded[kind], rows, repeats);
  }
  fmt::print("| {} | {} | {:.1f} |", shape.name, rows, limit_seconds * 1e6);
  for (auto& rounds : seconds) {
    std::ranges::sort(rounds);
    fmt::print(" {:.1f} |", rounds[kRounds / 2] * 1e6);
  }
  fmt::print("\n");
}

void print_table(const std::vector<int>& row_counts) {
  const GpuSearch search = find_gpu();
  if (!search.gpu) fail_input("{}", search.problem);
  Bench bench(*search.gpu);
  const HardwareLimits limits = bench.measure_limits();
  fmt::print("{}: reads {:.0f} GB/s, multiplies at {:.0f} TFLOPS\n\n", search.gpu->card().name,
             limits.read_bytes_per_second / 1e9, limits.flops / 1e12);
  fmt::print("| Product, us | Rows | Limit in bf16 |");
  for (const Kind& kind : kKinds) fmt::print(" {} |", kind.name);
  fmt::print("\n|---|");
  for (size_t column = 0; column < std::size(kKinds) + 2; ++column) fmt::print("--:|");
  fmt::print("\n");
  for (const Shape& shape : kShapes) {
    const Arena::Scope scope(bench.arena());
    std::vector<std::vector<Matrix>> loaded;
    for (const Kind& kind : kKinds) loaded.push_back(bench.load(shape, kind));
    for (const int rows : row_counts) {
      if (shape.epilogue != Epilogue::kStoreFloat || rows <= kMostLogitRows)
        print_row(bench, limits, shape, loaded, rows);
    }
  }
}

int parse_rows(std::string_view text) {
  int rows = 0;
  const char* const end = std::from_chars(text.begin(), text.end(), rows).ptr;
  if (end != text.end() || rows < 1 || rows > kMostRows)
    fail_input("'{}' is not a number of rows from 1 to {}", text, kMostRows);
  return rows;
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) try {
  std::vector<int> row_counts;
  for (int index = 1; index < argc; ++index)
    row_counts.push_back(plimsoll::parse_rows(argv[index]));
  if (row_counts.empty()) row_counts = {1, 16, 64, 256, 1024, 8192};
  plimsoll::print_table(row_counts);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
