#include "checkpoint/gguf/header.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "checkpoint/gguf/window.h"

namespace plimsoll::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "GGUF";

// These bound a header's memory. The largest dense models have some 60 keys and 1,200 tensors.
constexpr uint64_t kMostKeys = 1024;
constexpr uint64_t kMostTensors = 4096;
constexpr int64_t kLongestNameBytes = 256;
constexpr int64_t kLongestTextBytes = 256 * kKiB;

constexpr uint64_t kMostItems = 1 << 24;
constexpr uint32_t kMostAxes = 5;
constexpr uint64_t kMostElements = uint64_t{1} << 40;
constexpr int kDefaultAlignmentBytes = 32;

enum ValueType : uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kText,
  kList,
  kU64,
  kI64,
  kF64
};
constexpr auto kValueBytes = std::to_array<int64_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});

}  // namespace

class Header::Cursor {
 public:
  Cursor(const File& file, int64_t offset_bytes) : window_(file), offset_bytes_(offset_bytes) {}

  int64_t offset_bytes() const { return offset_bytes_; }

  void skip(uint64_t size_bytes) {
    if (size_bytes > static_cast<uint64_t>(window_.file_bytes() - offset_bytes_)) {
      window_.fail_truncated();
    }
    offset_bytes_ += static_cast<int64_t>(size_bytes);
  }

  template <typename Value>
  Value take() {
    Value value;
    std::memcpy(&value, window_.bytes_at(offset_bytes_, sizeof value), sizeof value);
    offset_bytes_ += sizeof value;
    return value;
  }

  // It lasts until the next call.
  std::string_view take_text(int64_t most_bytes, std::string_view what) {
    const auto size_bytes = take_at_most(most_bytes, "bytes in ", what);
    const uint8_t* const bytes = window_.bytes_at(offset_bytes_, size_bytes);
    offset_bytes_ += size_bytes;
    return {reinterpret_cast<const char*>(bytes), static_cast<size_t>(size_bytes)};
  }

  int64_t take_at_most(uint64_t most, std::string_view unit, std::string_view what = "") {
    const auto count = take<uint64_t>();
    if (count > most) {
      fail_input("{} has {} {}{}, and the limit is {}\n  if it is damaged, download it again",
                 window_.file().path().string(), count, unit, what, most);
    }
    return static_cast<int64_t>(count);
  }

  double take_number(uint32_t type) {
    switch (type) {
      case kI8:
        return take<int8_t>();
      case kU16:
        return take<uint16_t>();
      case kI16:
        return take<int16_t>();
      case kU32:
        return take<uint32_t>();
      case kI32:
        return take<int32_t>();
      case kF32:
        return take<float>();
      case kU64:
        return static_cast<double>(take<uint64_t>());
      case kI64:
        return static_cast<double>(take<int64_t>());
      case kF64:
        return take<double>();
      default:
        return take<uint8_t>();
    }
  }

 private:
  Window window_;
  int64_t offset_bytes_;
};

bool has_magic(const std::filesystem::path& path) {
  if (!is_file(path)) return false;
  const File file = File::open_to_read(path);
  return file.size_bytes() >= std::ssize(kMagic) && file.read_text(0, kMagic.size()) == kMagic;
}

Header::Header(const std::filesystem::path& path) : file_(File::open_to_read(path)) {
  if (!has_magic(path)) {
    reject_git_lfs_pointer(file_);
    fail_input("{} is not a GGUF file: it does not start with '{}'\n  download it again",
               path.string(), kMagic);
  }
  Cursor cursor(file_, kMagic.size());
  if (const auto version = cursor.take<uint32_t>(); version != 2 && version != 3) {
    fail_input("{} is {}, but only little-endian files of versions 2 and 3 can be read",
               path.string(),
               version > 0xffff ? "big-endian" : fmt::format("of GGUF version {}", version));
  }
  const int64_t tensor_count = cursor.take_at_most(kMostTensors, "tensors");
  const int64_t key_count = cursor.take_at_most(kMostKeys, "keys");
  for (int64_t index = 0; index < key_count; ++index) read_entry(cursor);
  tensors_.reserve(tensor_count);
  for (int64_t index = 0; index < tensor_count; ++index) read_tensor(cursor);

  constexpr std::string_view kAlignmentKey = "general.alignment";
  const int64_t alignment_bytes = find_count(kAlignmentKey).value_or(kDefaultAlignmentBytes);
  if (alignment_bytes == 0) reject(kAlignmentKey, "must not be 0");
  const int64_t data_offset_bytes = round_up(cursor.offset_bytes(), alignment_bytes);
  for (ListedTensor& tensor : tensors_) tensor.file_offset_bytes += data_offset_bytes;
}

void Header::read_entry(Cursor& cursor) {
  const std::string key(cursor.take_text(kLongestNameBytes, "a key"));
  Entry entry{.type = cursor.take<uint32_t>()};
  if (entry.type == kList) {
    entry.type = cursor.take<uint32_t>();
    entry.count = static_cast<int>(cursor.take_at_most(kMostItems, "items in ", key));
  }
  if (entry.type == kList || entry.type >= kValueBytes.size()) {
    reject(key, fmt::format("has values of type {}, which cannot be read", entry.type));
  }
  entry.offset_bytes = cursor.offset_bytes();
  cursor.skip(entry.count * kValueBytes[entry.type]);
  for (int item = 0; entry.type == kText && item < entry.count; ++item) {
    cursor.skip(cursor.take<uint64_t>());
  }
  entry.size_bytes = cursor.offset_bytes() - entry.offset_bytes;
  if (!entries_.emplace(key, entry).second) reject(key, "appears twice");
}

void Header::read_tensor(Cursor& cursor) {
  ListedTensor& tensor = tensors_.emplace_back();
  tensor.name = cursor.take_text(kLongestNameBytes, "a tensor's name");
  const auto axes = cursor.take<uint32_t>();
  if (axes > kMostAxes) reject(tensor.name, fmt::format("has {} axes", axes));
  tensor.shape.resize(axes);
  uint64_t elements = 1;
  for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) {
    *size =
        cursor.take_at_most(kMostElements / elements, "elements along an axis of ", tensor.name);
    elements *= std::max<int64_t>(*size, 1);
  }
  tensor.type_id = cursor.take<uint32_t>();
  tensor.file_offset_bytes = cursor.take_at_most(4 * kMostElements, "bytes before ", tensor.name);
}

const Header::Entry* Header::find(std::string_view key, bool is_text) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  if ((found->second.type == kText) != is_text) {
    reject(key, is_text ? "must hold text" : "must hold numbers");
  }
  return &found->second;
}

int64_t Header::count_of(std::string_view key) const {
  return has(key) ? entries_.find(key)->second.count : 0;
}

int64_t Header::bytes_of(std::string_view key) const {
  return has(key) ? entries_.find(key)->second.size_bytes : 0;
}

std::optional<double> Header::find_number(std::string_view key) const {
  const Entry* const entry = find(key, false);
  if (entry == nullptr) return std::nullopt;
  if (entry->count != 1) reject(key, "must be one number");
  const double value = Cursor(file_, entry->offset_bytes).take_number(entry->type);
  if (!std::isfinite(value)) reject(key, "must be a finite number");
  return value;
}

std::optional<int> Header::find_count(std::string_view key) const {
  const std::optional<double> value = find_number(key);
  if (!value) return std::nullopt;
  if (*value < 0 || *value > std::numeric_limits<int>::max() || *value != std::floor(*value)) {
    reject(key, fmt::format("is {}, but must be a whole number from 0 to below 2^31", *value));
  }
  return static_cast<int>(*value);
}

std::optional<bool> Header::find_flag(std::string_view key) const {
  const std::optional<double> value = find_number(key);
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::optional<std::string> Header::find_text(std::string_view key) const {
  const Entry* const entry = find(key, true);
  if (entry == nullptr) return std::nullopt;
  if (entry->count != 1) reject(key, "must be one text");
  Cursor cursor(file_, entry->offset_bytes);
  const int64_t size_bytes = cursor.take_at_most(kLongestTextBytes, "bytes in ", key);
  return file_.read_text(cursor.offset_bytes(), size_bytes);
}

void Header::for_each_number(std::string_view key,
                             const std::function<void(int, double)>& take) const {
  const Entry* const entry = find(key, false);
  if (entry == nullptr) return;
  Cursor cursor(file_, entry->offset_bytes);
  for (int index = 0; index < entry->count; ++index) take(index, cursor.take_number(entry->type));
}

void Header::for_each_text(std::string_view key,
                           const std::function<void(int, std::string_view)>& take) const {
  const Entry* const entry = find(key, true);
  if (entry == nullptr) return;
  Cursor cursor(file_, entry->offset_bytes);
  const std::string what = fmt::format("an item of {}", key);
  for (int index = 0; index < entry->count; ++index) {
    take(index, cursor.take_text(Window::kBytes, what));
  }
}

void Header::reject(std::string_view key, std::string_view problem) const {
  fail_input("{}: {} {}", file_.path().string(), key, problem);
}

}  // namespace plimsoll::gguf
