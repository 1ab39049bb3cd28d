// Times one layer's attention on the GPU, with random queries and a random cache in shuffled pages,
// beside the hardware's limits. Usage: gpu_attention [WORD], for the cases with WORD in their name.
//
// "Alone" is one attention after another. "Added" is what it adds between the qkv product and the
// output product, which it may overlap.

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "device/gpu.h"
#include "memory/arena.h"
#include "memory/region.h"

namespace plimsoll {
namespace {

constexpr AttentionShape kLlama{32, 8, 128};
constexpr AttentionShape kLlamaFp8{32, 8, 128, 0, false, CacheFormat::kFp8};
constexpr AttentionShape kSmallLlama{32, 8, 64};
constexpr AttentionShape kQwen{16, 4, 256, 0, true};

struct Case {
  const char* model;
  AttentionShape shape;
  int sequences;
  int rows;  // of each
  int fewest_cached_tokens;
  int most_cached_tokens;

  std::string name() const {
    const std::string cached = fewest_cached_tokens == most_cached_tokens
                                   ? std::to_string(most_cached_tokens)
                                   : fmt::format("{}-{}", fewest_cached_tokens, most_cached_tokens);
    const std::string work = rows == 1 ? fmt::format("decode {}", sequences)
                                       : fmt::format("prefill {} x {}", sequences, rows);
    return fmt::format("{}, {} after {}", model, work, cached);
  }
};

constexpr Case kCases[] = {{"8B", kLlama, 1, 1, 10, 10},
                           {"8B", kLlama, 1, 1, 128, 128},
                           {"8B", kLlama, 1, 1, 250, 250},
                           {"8B", kLlama, 1, 1, 400, 400},
                           {"8B", kLlama, 1, 1, 1000, 1000},
                           {"8B", kLlama, 1, 1, 8000, 8000},
                           {"8B", kLlama, 1, 1, 100000, 100000},
                           {"8B", kLlama, 16, 1, 500, 1500},
                           {"8B", kLlama, 64, 1, 130, 260},
                           {"8B", kLlama, 64, 1, 4000, 4000},
                           {"8B", kLlama, 1024, 1, 130, 260},
                           {"8B", kLlama, 300, 1, 1000, 2000},
                           {"8B", kLlama, 200, 1, 2100, 2100},
                           {"8B FP8 cache", kLlamaFp8, 300, 1, 1000, 2000},
                           {"1B", kSmallLlama, 300, 1, 1000, 2000},
                           {"Qwen3.5", kQwen, 1, 1, 128, 128},
                           {"Qwen3.5", kQwen, 300, 1, 1000, 2000},
                           {"8B", kLlama, 64, 128, 0, 0},
                           {"8B", kLlama, 8, 1000, 0, 0},
                           {"8B", kLlama, 4, 2048, 0, 0},
                           {"8B", kLlama, 1, 8192, 0, 0},
                           {"8B", kLlama, 1, 2048, 30000, 30000},
                           {"8B", kLlama, 1, 32, 0, 0},
                           {"8B", kLlama, 1, 32, 30000, 30000},
                           {"1B", kSmallLlama, 4, 2048, 0, 0},
                           {"Qwen3.5", kQwen, 4, 2048, 0, 0}};

constexpr BatchLimits kLimits{.rows = 8192, .segments = 1024, .pages = 1 << 16};
constexpr int kHiddenSize = 4096;
constexpr int kWidestQkv = kQwen.qkv_width();
constexpr int64_t kRandomBytes = 4 * kGiB;
constexpr int64_t kMemoryBytes = kRandomBytes + kGiB;

struct Work {
  Batch batch;
  int64_t layer_bytes = 0;  // of its pages
  double moved_bytes = 0;
  double flops = 0;
};

Work work_of(const Case& test) {
  std::mt19937 random(1);
  std::uniform_int_distribution lengths(test.fewest_cached_tokens, test.most_cached_tokens);
  const double width = test.shape.heads * test.shape.head_size;
  Work work;
  PageTable& table = work.batch.page_tables.emplace_back();
  for (int sequence = 0; sequence < test.sequences; ++sequence) {
    const int cached = lengths(random);
    const int tokens = cached + test.rows;
    work.batch.segments.push_back({sequence * test.rows, test.rows, cached});
    for (int token = cached; token < tokens; ++token) {
      work.batch.tokens.push_back(0);
      work.batch.positions.push_back({token, token, token});
    }
    table.offsets.push_back(table.offsets.back() + ceil_div(tokens, kBlockTokens));
    table.first_blocks.push_back(0);
    work.moved_bytes += static_cast<double>(test.shape.page_bytes()) * tokens / kBlockTokens +
                        sizeof(Bf16) * (test.shape.qkv_width() + width) * test.rows;
    work.flops += 4 * width * test.rows * (cached + (test.rows + 1) / 2.0);
  }
  table.pages.resize(table.offsets.back());
  std::iota(table.pages.begin(), table.pages.end(), 0);
  std::ranges::shuffle(table.pages, random);
  work.layer_bytes = std::ssize(table.pages) * test.shape.page_bytes();
  return work;
}

class Bench {
 public:
  explicit Bench(Gpu& gpu)
      : device_(gpu.open()),
        ledger_("bench", kMemoryBytes),
        claim_(ledger_.open_claim()),
        memory_(device_->mapper(), claim_, Account::kScratch, kMemoryBytes),
        arena_(memory_.base(), kMemoryBytes) {
    PLIMSOLL_CHECK(memory_.grow_to(kMemoryBytes) == MapResult::kMapped);
    const std::unique_ptr<Stream> stream = open_stream(kLlama);
    fill(*stream, {cache_, kRandomBytes}, 1);
    fill(*stream, {reinterpret_cast<std::byte*>(hidden_), kRowsBytes}, 1);
    fill(*stream, {weights_, 2 * kMatrixBytes}, 1 / std::sqrt(float{kHiddenSize}));
    fill(*stream, {reinterpret_cast<std::byte*>(attended_), kRowsBytes}, 1);
    std::vector<RotaryPair> pairs(kLlama.head_size / 2);
    for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = {std::pow(0.8F, static_cast<float>(i))};
    stream->upload(reinterpret_cast<std::byte*>(pairs_), std::as_bytes(std::span(pairs)));
    const Arena::Scope scope(arena_);
    limits_ = stream->measure_limits({cache_, kRandomBytes}, {arena_.take(192 * kMiB), 192 * kMiB});
  }

  void print_header() const {
    fmt::print("{}: reads {:.0f} GB/s, multiplies at {:.0f} TFLOPS\n\n",
               device_->sizing().traits().name, limits_.read_bytes_per_second / 1e9,
               limits_.flops / 1e12);
    fmt::print("| Case | Limit, us | Alone, us | Added, us | GB/s | TFLOPS |\n");
    fmt::print("|---|---|---|---|---|---|\n");
  }

  void print_row(const Case& test) {
    const Work work = work_of(test);
    const double limit =
        std::max(work.moved_bytes / limits_.read_bytes_per_second, work.flops / limits_.flops);
    const int layers = std::clamp(static_cast<int>(1e-3 / limit), 4, 64);
    // This also leaves random values in qkv.
    const double products = layer_seconds(test, work, layers, false, true);
    const double alone = layer_seconds(test, work, layers, true, false);
    const double added = layer_seconds(test, work, layers, true, true) - products;
    fmt::print("| {} | {:.1f} | {:.1f} | {:.1f} | {:.0f} | {:.0f} |\n", test.name(), limit * 1e6,
               alone * 1e6, added * 1e6, work.moved_bytes / alone / 1e9, work.flops / alone / 1e12);
  }

 private:
  static constexpr int64_t kRowsBytes = int64_t{sizeof(Bf16)} * kLimits.rows * kHiddenSize;
  static constexpr int64_t kMatrixBytes = int64_t{sizeof(Bf16)} * kWidestQkv * kHiddenSize;

  std::unique_ptr<Stream> open_stream(const AttentionShape& shape) {
    const StreamSpec spec{.limits = kLimits, .cache_groups = {shape}, .layer_count = 1};
    return device_->open_stream(
        spec, arena_.take(device_->sizing().stream_footprint(spec).storage_bytes));
  }

  static void fill(Stream& stream, std::span<std::byte> memory, float deviation) {
    std::mt19937 random(2);
    std::normal_distribution<float> normal(0, deviation);
    std::vector<Bf16> values(kMiB + 64);
    std::ranges::generate(values, [&] { return to_bf16(normal(random)); });
    stream.upload(memory.data(), std::as_bytes(std::span(values)));
    for (auto done = static_cast<int64_t>(values.size() * sizeof(Bf16)); done < std::ssize(memory);
         done *= 2) {
      stream.copy(memory.data() + done, memory.data(), std::min(done, std::ssize(memory) - done));
    }
  }

  double layer_seconds(const Case& test, const Work& work, int layers, bool attends,
                       bool multiplies) {
    const Arena::Scope scope(arena_);
    const std::unique_ptr<Stream> stream = open_stream(test.shape);
    const int width = test.shape.heads * test.shape.head_size;
    const auto run = [&](const auto& op) {
      const Arena::Scope workspace(arena_);
      stream->run(op, arena_.take(device_->sizing().workspace_bytes(op)));
    };
    const auto issue = [&](StepExtent extent) {
      const LinearOp before{.input = hidden_,
                            .rows = extent.rows,
                            .weight = {weights_, test.shape.qkv_width(), kHiddenSize},
                            .output = qkv_};
      const LinearOp after{.input = attended_,
                           .rows = extent.rows,
                           .weight = {weights_ + kMatrixBytes, kHiddenSize, width},
                           .output = projected_};
      for (int layer = 0; layer < layers; ++layer) {
        if (multiplies) run(before);
        if (attends) {
          run(AttentionOp{
              .qkv = qkv_,
              .rows = extent.rows,
              .shape = test.shape,
              .rotary = {pairs_, test.shape.head_size == kLlama.head_size ? 64 : 32},
              .pages = cache_ + layer % (kRandomBytes / work.layer_bytes) * work.layer_bytes,
              .output = attended_});
        }
        if (multiplies) run(after);
      }
    };
    return step_seconds(*stream, work.batch, issue) / layers;
  }

  // With the next step always queued, so that the host's own time is hidden.
  static double step_seconds(Stream& stream, const Batch& batch,
                             const std::function<void(StepExtent)>& issue) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::milliseconds kShortestRun{12};
    std::vector<PickResult> results;
    const auto step = [&] {
      stream.launch(batch, /*repeatable=*/true, issue);
      stream.wait(results);
    };
    stream.launch(batch, /*repeatable=*/true, issue);
    step();
    step();
    const Clock::time_point start = Clock::now();
    int steps = 0;
    for (; steps < 2 || Clock::now() - start < kShortestRun; ++steps) step();
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    stream.wait(results);
    return elapsed.count() / steps;
  }

  const std::unique_ptr<Device> device_;
  const Ledger ledger_;
  const Claim claim_;
  Region memory_;
  Arena arena_;
  std::byte* const cache_ = arena_.take(kRandomBytes);
  std::byte* const weights_ = arena_.take(2 * kMatrixBytes);
  Bf16* const hidden_ = arena_.take<Bf16>(int64_t{kLimits.rows} * kHiddenSize);
  Bf16* const qkv_ = arena_.take<Bf16>(int64_t{kLimits.rows} * kWidestQkv);
  Bf16* const attended_ = arena_.take<Bf16>(int64_t{kLimits.rows} * kHiddenSize);
  Bf16* const projected_ = arena_.take<Bf16>(int64_t{kLimits.rows} * kHiddenSize);
  RotaryPair* const pairs_ = arena_.take<RotaryPair>(kLlama.head_size / 2);
  HardwareLimits limits_;
};

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) try {
  const plimsoll::GpuSearch search = plimsoll::find_gpu();
  if (!search.gpu) plimsoll::fail_input("{}", search.problem);
  plimsoll::Bench bench(*search.gpu);
  bench.print_header();
  for (const plimsoll::Case& test : plimsoll::kCases) {
    if (argc < 2 || test.name().find(argv[1]) != std::string::npos) bench.print_row(test);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
