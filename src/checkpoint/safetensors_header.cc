#include "checkpoint/safetensors_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "checkpoint/config.h"

namespace plimsoll {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthFieldBytes = 8;
// Far above any file, and low enough that sums of offsets and sizes in bits cannot overflow.
constexpr int64_t kLargestOffsetBytes = int64_t{1} << 56;

std::optional<int> bits_per_element(std::string_view dtype) {
  constexpr std::array<std::pair<std::string_view, int>, 15> kBits = {{{"BF16", 16},
                                                                       {"F16", 16},
                                                                       {"F32", 32},
                                                                       {"F64", 64},
                                                                       {"F4", 4},
                                                                       {"C64", 64},
                                                                       {"BOOL", 8},
                                                                       {"I8", 8},
                                                                       {"U8", 8},
                                                                       {"I16", 16},
                                                                       {"U16", 16},
                                                                       {"I32", 32},
                                                                       {"U32", 32},
                                                                       {"I64", 64},
                                                                       {"U64", 64}}};
  if (dtype.starts_with("F8_")) return 8;
  if (dtype.starts_with("F6_")) return 6;
  for (const auto& [name, bits] : kBits) {
    if (name == dtype) return bits;
  }
  return std::nullopt;
}

[[noreturn]] void fail_truncated(const File& file, int64_t needed_bytes) {
  fail_input(
      "{} is truncated: it has {} bytes, but needs {}\n  delete it and download or copy it "
      "again",
      file.path().string(), file.size_bytes(), needed_bytes);
}

int64_t read_header_size_bytes(const File& file) {
  if (file.size_bytes() < kLengthFieldBytes) fail_truncated(file, kLengthFieldBytes);
  reject_git_lfs_pointer(file);
  uint64_t size_bytes = 0;
  file.read(0, std::as_writable_bytes(std::span(&size_bytes, 1)));
  if (size_bytes < 2 || size_bytes > Config::kLargestTextBytes) {
    fail_input(
        "{} is not a safetensors file: it claims a header of {} bytes, where 2 to {} are "
        "allowed\n  delete it and download or copy it again",
        file.path().string(), size_bytes, Config::kLargestTextBytes);
  }
  const int64_t end_bytes = kLengthFieldBytes + static_cast<int64_t>(size_bytes);
  if (end_bytes > file.size_bytes()) fail_truncated(file, end_bytes);
  return static_cast<int64_t>(size_bytes);
}

StoredTensor read_entry(const Config& entry, int64_t data_offset_bytes) {
  StoredTensor tensor{.dtype = entry.get<std::string>("dtype"),
                      .shape = entry.get<std::vector<int64_t>>("shape")};
  const std::optional<int> bits = bits_per_element(tensor.dtype);
  if (!bits) entry.reject("dtype", fmt::format("is '{:.40}', an unknown type", tensor.dtype));

  const auto offsets = entry.get<std::vector<int64_t>>("data_offsets");
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] ||
      offsets[1] > kLargestOffsetBytes) {
    entry.reject("data_offsets", "must be a start and an end within the file");
  }
  tensor.file_offset_bytes = data_offset_bytes + offsets[0];
  tensor.size_bytes = offsets[1] - offsets[0];

  int64_t size_bits = *bits;
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(size_bits, extent, &size_bits)) {
      entry.reject("shape", fmt::format("has an impossible extent, {}", extent));
    }
  }
  if (size_bits != tensor.size_bytes * 8) {
    entry.reject("shape", fmt::format("[{}] in {} takes {} bytes, but data_offsets spans {}",
                                      fmt::join(tensor.shape, ", "), tensor.dtype, size_bits / 8,
                                      tensor.size_bytes));
  }
  return tensor;
}

// The format allows no gaps, overlaps or trailing bytes, so any of them means damage.
void check_tiling(const File& file, std::vector<const StoredTensor*> tensors, int64_t end_bytes) {
  std::ranges::sort(tensors, {}, [](const StoredTensor* tensor) {
    return std::pair(tensor->file_offset_bytes, tensor->size_bytes);
  });
  for (const StoredTensor* tensor : tensors) {
    if (tensor->file_offset_bytes != end_bytes) {
      fail_input("{} is damaged: {} starts at byte {}, but the data before it ends at byte {}",
                 file.path().string(), tensor->name, tensor->file_offset_bytes, end_bytes);
    }
    end_bytes += tensor->size_bytes;
  }
  if (file.size_bytes() < end_bytes) fail_truncated(file, end_bytes);
  if (file.size_bytes() > end_bytes) {
    fail_input(
        "{} is damaged: it has {} bytes, but its tensors end at byte {}\n  delete it and "
        "download or copy it again",
        file.path().string(), file.size_bytes(), end_bytes);
  }
}

}  // namespace

std::map<std::string, StoredTensor, std::less<>> read_safetensors_header(const File& file,
                                                                         int file_index) {
  const int64_t header_bytes = read_header_size_bytes(file);
  const int64_t data_offset_bytes = kLengthFieldBytes + header_bytes;
  const Config header = Config::parse(file.read_text(kLengthFieldBytes, header_bytes),
                                      "the header of " + file.path().string());
  std::map<std::string, StoredTensor, std::less<>> tensors;
  std::vector<const StoredTensor*> all;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors[name] = read_entry(*header.section(name), data_offset_bytes);
    tensor.name = name;
    tensor.file_index = file_index;
    all.push_back(&tensor);
  }
  check_tiling(file, std::move(all), data_offset_bytes);
  return tensors;
}

}  // namespace plimsoll
