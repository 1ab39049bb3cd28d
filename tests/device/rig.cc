#include "device/rig.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "device/gpu.h"

namespace plimsoll {
namespace {

constexpr int64_t kWeightsBytes = 64 * kMiB;
constexpr int64_t kScratchBytes = 384 * kMiB;
constexpr int64_t kCanaryBytes = 512;
constexpr auto kCanary = std::byte{0xfe};  // so large as a number that reading it shows too

constexpr CpuKernels kAllCpuKernels[] = {CpuKernels::kPortable,   CpuKernels::kAvx2,
                                         CpuKernels::kAvx2Vnni,   CpuKernels::kAvx512,
                                         CpuKernels::kAvx512Vnni, CpuKernels::kAvx512Bf16};

constexpr std::string_view kOwnProducts = "_own_products";

struct OpenedDevice {
  std::unique_ptr<Gpu> gpu;
  std::unique_ptr<Device> device;
  std::string problem;
};

// A GPU context is slow to open, so each device is kept for the whole suite.
std::map<std::string, OpenedDevice> opened_devices;

OpenedDevice open_device(const std::string& name) {
  for (const CpuKernels kernels : kAllCpuKernels) {
    if (name != cpu_kernels_name(kernels)) continue;
    if (!cpu_supports(kernels)) return {.problem = "this CPU cannot run the " + name + " kernels"};
    return {.device = open_cpu_device({.thread_count = 3, .kernels = kernels})};
  }
  if (name.starts_with("cuda_portable")) ::setenv("PLIMSOLL_CUDA_PORTABLE", "1", 1);
  if (name.ends_with(kOwnProducts)) ::setenv("PLIMSOLL_CUDA_PRODUCTS", "own", 1);
  GpuSearch search = find_gpu();
  std::unique_ptr<Device> device = search.gpu ? search.gpu->open() : nullptr;
  ::unsetenv("PLIMSOLL_CUDA_PORTABLE");
  ::unsetenv("PLIMSOLL_CUDA_PRODUCTS");
  return {.gpu = std::move(search.gpu), .device = std::move(device), .problem = search.problem};
}

// Strings fill and compare at full speed without optimisation.
std::string filled(int64_t bytes, std::byte value) {
  return std::string(bytes, static_cast<char>(value));
}

bool holds_only(Stream& stream, const std::byte* address, int64_t bytes, std::byte value) {
  std::string found = filled(bytes, ~value);
  stream.download(std::as_writable_bytes(std::span(found)), address);
  return found == filled(bytes, value);
}

void fill(Stream& stream, std::byte* address, int64_t bytes, std::byte value) {
  const std::string values = filled(bytes, value);
  stream.upload(address, std::as_bytes(std::span(values)));
}

Batch batch_of_equal_segments(int segment_count, int segment_rows) {
  Batch batch;
  PageTable& table = batch.page_tables.emplace_back();
  for (int segment = 0; segment < segment_count; ++segment) {
    batch.segments.push_back({.first_row = segment * segment_rows, .row_count = segment_rows});
    for (int row = 0; row < segment_rows; ++row) {
      batch.tokens.push_back(0);
      batch.positions.push_back({row, row, row});
      if (row % kBlockTokens == 0) table.pages.push_back(static_cast<int32_t>(table.pages.size()));
    }
    table.offsets.push_back(static_cast<int32_t>(table.pages.size()));
    table.first_blocks.push_back(0);
  }
  return batch;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Every, DeviceTest,
                         testing::Values("portable", "avx2", "avx2_vnni", "avx512", "avx512_vnni",
                                         "avx512_bf16", "cuda", "cuda_portable",
                                         "cuda_own_products", "cuda_portable_own_products"),
                         [](const auto& test) { return test.param; });

INSTANTIATE_TEST_SUITE_P(Every, CpuTest, testing::ValuesIn(kAllCpuKernels), [](const auto& test) {
  return std::string(cpu_kernels_name(test.param));
});

void DeviceTest::SetUp() {
  const std::string& name = GetParam();
  const std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
  if (name.ends_with(kOwnProducts) && test.find("Linear") == std::string_view::npos) {
    GTEST_SKIP() << "this device differs only in its products";
  }
  if (!opened_devices.contains(name)) opened_devices.emplace(name, open_device(name));
  const OpenedDevice& opened = opened_devices.at(name);
  device_ = opened.device.get();
  if (device_) return;
  if (name.starts_with("cuda") && std::getenv("PLIMSOLL_REQUIRE_GPU")) FAIL() << opened.problem;
  GTEST_SKIP() << opened.problem;
}

void DeviceTest::TearDownTestSuite() {
  opened_devices.clear();
}

void CpuTest::SetUp() {
  if (!cpu_supports(GetParam())) {
    GTEST_SKIP() << "this CPU cannot run the " << cpu_kernels_name(GetParam()) << " kernels";
  }
}

std::unique_ptr<Device> CpuTest::open(int thread_count) {
  return open_cpu_device({.thread_count = thread_count, .kernels = GetParam()});
}

std::vector<float> random_floats(int64_t count, uint64_t seed, float low, float high) {
  std::vector<float> values(count);
  uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15ULL;
  for (float *value = values.data(), *end = value + count; value != end; ++value) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    *value = low + (high - low) * static_cast<float>(state >> 40) * 0x1p-24F;
  }
  return values;
}

std::vector<Bf16> random_bf16(int64_t count, uint64_t seed, float low, float high) {
  const std::vector<float> floats = random_floats(count, seed, low, high);
  std::vector<Bf16> values(count);
  std::transform(floats.data(), floats.data() + count, values.data(), to_bf16);
  return values;
}

std::vector<double> to_doubles(std::span<const Bf16> values) {
  std::vector<double> doubles(values.size());
  std::transform(values.data(), values.data() + values.size(), doubles.data(),
                 [](Bf16 value) { return to_float(value); });
  return doubles;
}

testing::AssertionResult all_near(std::span<const double> actual,
                                  std::span<const Expected> expected) {
  if (actual.empty() || actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values for " << expected.size();
  }
  size_t wrong_count = 0;
  size_t first = 0;
  const double* const found = actual.data();
  const Expected* const wanted = expected.data();
  for (size_t i = 0, count = actual.size(); i < count; ++i) {
    if (std::fabs(found[i] - wanted[i].value) <= wanted[i].tolerance) continue;
    if (wrong_count++ == 0) first = i;
  }
  if (wrong_count == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "{} of {} values are wrong; value {} is {}, not {} +- {}", wrong_count, actual.size(),
             first, found[first], wanted[first].value, wanted[first].tolerance);
}

testing::AssertionResult same_bits(std::span<const std::byte> actual,
                                   std::span<const std::byte> expected) {
  if (actual.empty() || actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes for " << expected.size();
  }
  if (std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "byte " << std::ranges::mismatch(actual, expected).in1 - actual.begin() << " of "
         << actual.size() << " is the first to differ";
}

Batch prompt_batch(int rows) {
  return batch_of_equal_segments(1, rows);
}

Batch picks_batch(std::vector<Pick> picks) {
  Batch batch = batch_of_equal_segments(static_cast<int>(picks.size()), 1);
  batch.picks = std::move(picks);
  for (int row = 0; row < std::ssize(batch.picks); ++row) batch.picks[row].row = row;
  return batch;
}

Rig::Rig(Device& device, std::vector<CacheShape> cache_groups, int most_rows)
    : device_(device),
      ledger_("test", 2 * kGiB),
      claim_(ledger_.open_claim()),
      storage_(device.mapper(), claim_, Account::kScratch, kGiB),
      weights_(device.mapper(), claim_, Account::kWeights, kWeightsBytes),
      scratch_(device.mapper(), claim_, Account::kScratch, kScratchBytes),
      weights_arena_(weights_.base(), kWeightsBytes),
      arena_(scratch_.base(), kScratchBytes),
      writer_(device.open_writer()) {
  const int layer_count = static_cast<int>(cache_groups.size());
  StreamSpec spec{kLimits, std::move(cache_groups), layer_count};
  spec.limits.rows = most_rows;
  const int64_t storage_bytes = sizing().stream_footprint(spec).storage_bytes;
  PLIMSOLL_CHECK(storage_.grow_to(storage_bytes + kCanaryBytes) == MapResult::kMapped);
  PLIMSOLL_CHECK(weights_.grow_to(kWeightsBytes) == MapResult::kMapped);
  PLIMSOLL_CHECK(scratch_.grow_to(kScratchBytes) == MapResult::kMapped);
  stream_ = device.open_stream(spec, storage_.base());
  poison(storage_.base(), storage_bytes);
  fill(*stream_, storage_.base() + storage_bytes, kCanaryBytes, kCanary);
  canaries_.push_back(storage_.base() + storage_bytes);
}

void Rig::poison(std::byte* address, int64_t bytes) {
  if (bytes > 0) fill(*stream_, address, bytes, kPoison);
}

bool Rig::is_poisoned(const std::byte* address, int64_t bytes) {
  return holds_only(*stream_, address, bytes, kPoison);
}

std::byte* Rig::take_poisoned(int64_t bytes) {
  std::byte* const address = arena_.take(bytes + kCanaryBytes);
  poison(address, bytes);
  fill(*stream_, address + bytes, kCanaryBytes, kCanary);
  canaries_.push_back(address + bytes);
  return address;
}

Matrix Rig::empty_matrix(int rows, int columns, WeightFormat format) {
  return allocate({.rows = rows, .columns = columns, .format = format});
}

Matrix Rig::allocate(Matrix shape) {
  Matrix matrix = shape;
  const int64_t bytes = sizing().matrix_bytes(matrix);
  if (matrix.is_on_host) {
    const int64_t region_bytes = round_up(bytes + kCanaryBytes, kMappingBytes);
    Region& region =
        host_weights_.emplace_back(device_.host_mapper(), claim_, Account::kWeights, region_bytes);
    PLIMSOLL_CHECK(region.grow_to(region_bytes) == MapResult::kMapped);
    matrix.data = region.base();
  } else {
    matrix.data = weights_arena_.take(bytes + kCanaryBytes);
  }
  fill(*stream_, matrix.data + bytes, kCanaryBytes, kCanary);
  canaries_.push_back(matrix.data + bytes);
  return matrix;
}

Matrix Rig::matrix(int rows, int columns, std::span<const Bf16> values) {
  const Matrix matrix = empty_matrix(rows, columns);
  write(matrix, values);
  return matrix;
}

const Bf16* Rig::plain_vector(std::span<const Bf16> values) {
  const Matrix matrix = empty_matrix(1, static_cast<int>(values.size()), WeightFormat::kPlainBf16);
  write(matrix, values);
  return reinterpret_cast<const Bf16*>(matrix.data);
}

void Rig::write(const Matrix& matrix, std::span<const Bf16> values) {
  const int64_t columns = matrix.columns;
  const auto most_rows = static_cast<int>(std::ssize(writer_->buffer()) / columns);
  for (int row = 0; row < matrix.rows; row += most_rows) {
    const int count = std::min(most_rows, matrix.rows - row);
    std::copy_n(values.data() + row * columns, count * columns, writer_->buffer().data());
    writer_->write(matrix, row, count);
  }
}

std::vector<PickResult> Rig::step(const Batch& batch, const std::function<void()>& issue) {
  stream_->launch(batch, /*repeatable=*/false, [&](StepExtent extent) {
    EXPECT_EQ(extent.rows, std::ssize(batch.tokens));
    EXPECT_EQ(extent.picks, std::ssize(batch.picks));
    issue();
  });
  std::vector<PickResult> results;
  stream_->wait(results);
  EXPECT_EQ(results.size(), batch.picks.size());
  check_canaries();
  return results;
}

void Rig::check_canaries() {
  for (size_t i = 0; i < canaries_.size(); ++i) {
    EXPECT_TRUE(holds_only(*stream_, canaries_[i], kCanaryBytes, kCanary))
        << "a write went past the end of buffer " << i << " of " << canaries_.size();
  }
}

}  // namespace plimsoll
