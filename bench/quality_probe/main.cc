// Runs a model on the CPU for bench/quality.py, which needs every logit where the API lists twenty.
//
//   quality_probe FOLDER bf16|int8|fp8|fp8+a8|int4[+kv8] WINDOW_TOKENS THREADS
//
// It reads windows of int32 tokens. It writes the bits a weight as a double, then each token's
// logits as floats.

#include <fmt/core.h>

#include <cstdio>
#include <stdexcept>

#include "base/arithmetic.h"
#include "device/cpu/cpu_device.h"
#include "models/activations.h"
#include "models/precision.h"
#include "plan/footprint.h"
#include "runner/runner.h"

namespace plimsoll {
namespace {

template <typename T>
void write(const T* values, size_t count) {
  if (std::fwrite(values, sizeof(T), count, stdout) != count) {
    throw std::runtime_error("the output was closed");
  }
}

ModelSpec spec_for(ModelSpec spec, std::string_view variant) {
  if (variant == "int8") {
    set_precision(spec, Precision::kInt8);
  } else if (variant == "fp8") {
    set_precision(spec, Precision::kFp8);
  } else if (variant == "fp8+a8") {
    set_precision(spec, Precision::kFp8);
    round_activations_to_fp8(spec);
  } else if (variant == "int4") {
    set_precision(spec, Precision::kInt4);
  } else if (variant != "bf16") {
    throw std::runtime_error(fmt::format("'{}' is no variant", variant));
  }
  return spec;
}

// The CPU computes an operation as it is issued, so the logits are there on return.
class LogitTap final : public Model {
 public:
  LogitTap(const Model& model, ModelSpec spec) : model_(model), spec_(std::move(spec)) {}

  void open() { is_open_ = true; }

  const ModelSpec& spec() const override { return spec_; }
  void embed(Pass& pass, Bf16* hidden) const override { model_.embed(pass, hidden); }
  void run_layers(Pass& pass, Bf16* hidden, int first_layer, int end_layer) const override {
    model_.run_layers(pass, hidden, first_layer, end_layer);
  }
  void compute_logits(Pass& pass, const Bf16* hidden, int rows, float* logits) const override {
    model_.compute_logits(pass, hidden, rows, logits);
    if (is_open_) write(logits, static_cast<size_t>(rows) * spec_.vocabulary_size);
  }

 private:
  const Model& model_;
  ModelSpec spec_;
  bool is_open_ = false;  // not in the dry run, which has no logits
};

RunnerShape shape_for(const Model& model, const Sizing& sizing, int rows, CacheFormat format) {
  RunnerShape shape = measure_footprint(model, sizing, {}, rows, rows).shape;
  shape.cache_groups = group_caches(model.spec(), 16 * kMiB, format);
  for (CacheGroup& group : shape.cache_groups) {
    group.max_slabs = ceil_div(group.end_block(rows), group.blocks_per_slab);
  }
  return shape;
}

MemoryChange map_everything(const RunnerShape& shape) {
  MemoryChange change{.scratch_tiers = shape.scratch_tiers.size()};
  for (int group = 0; group < std::ssize(shape.cache_groups); ++group) {
    for (int slab = 0; slab < shape.cache_groups[group].max_slabs; ++slab) {
      change.map.push_back({group, slab});
    }
  }
  return change;
}

// One sequence from its start, with every row picked.
Step window_step(const RunnerShape& shape, int rows) {
  Batch batch{.tokens = std::vector<TokenId>(rows), .segments = {{.row_count = rows}}};
  for (int row = 0; row < rows; ++row) {
    batch.positions.push_back({{row, row, row}});
    batch.picks.push_back({.row = row, .known_token = 0});
  }
  for (const CacheGroup& group : shape.cache_groups) {
    PageTable table{.offsets = {0, group.end_block(rows)}, .first_blocks = {0}};
    for (BlockId block = 0; block < group.end_block(rows); ++block) {
      table.pages.push_back(group.page_of(block));
    }
    batch.page_tables.push_back(std::move(table));
  }
  return {.batch = std::move(batch)};
}

void run(const std::filesystem::path& folder, std::string_view variant, int rows, int threads) {
  const std::unique_ptr<Model> model =
      make_model(Config::read(folder / "config.json").with_flag(kTextOnlyFlag, true));
  LogitTap tap(*model, spec_for(model->spec(), variant.substr(0, variant.find("+kv8"))));
  const CacheFormat cache = variant.ends_with("+kv8") ? CacheFormat::kFp8 : CacheFormat::kBf16;
  const std::unique_ptr<Device> device = open_cpu_device({.thread_count = threads});
  const RunnerShape shape = shape_for(tap, device->sizing(), rows, cache);
  const Ledger ledger("the host", 1024 * kGiB);
  const Claim claim = ledger.open_claim();
  Runner runner(*device, tap, shape, {claim, claim});
  runner.load(Safetensors(folder), [] { return false; });
  if (runner.apply(map_everything(shape)).was_refused) throw std::runtime_error("out of memory");

  const double bits = bits_per_weight(tap.spec());
  write(&bits, 1);
  tap.open();
  Step step = window_step(shape, rows);
  std::vector<TokenId>& tokens = step.batch.tokens;
  std::vector<PickResult> results;
  while (std::fread(tokens.data(), sizeof(TokenId), tokens.size(), stdin) == tokens.size()) {
    runner.launch(step);
    runner.wait(results);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace plimsoll

int main(int count, char** arguments) {
  try {
    if (count != 5) throw std::runtime_error("expected FOLDER VARIANT WINDOW_TOKENS THREADS");
    plimsoll::run(arguments[1], arguments[2], std::stoi(arguments[3]), std::stoi(arguments[4]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
