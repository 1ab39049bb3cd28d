#pragma once

// Plain data as bytes, between two processes of one build.

#include <span>
#include <tuple>
#include <type_traits>

namespace plimsoll::ranks {

// Set for each struct that owns memory. One that gains a field no longer compiles.
template <typename T>
inline constexpr int kFieldCount = 0;

template <typename T>
auto fields_of(T& value) {
  constexpr int kCount = kFieldCount<std::remove_const_t<T>>;
  if constexpr (kCount == 2) {
    auto& [a, b] = value;
    return std::tie(a, b);
  } else if constexpr (kCount == 3) {
    auto& [a, b, c] = value;
    return std::tie(a, b, c);
  } else if constexpr (kCount == 4) {
    auto& [a, b, c, d] = value;
    return std::tie(a, b, c, d);
  } else if constexpr (kCount == 5) {
    auto& [a, b, c, d, e] = value;
    return std::tie(a, b, c, d, e);
  } else if constexpr (kCount == 6) {
    auto& [a, b, c, d, e, f] = value;
    return std::tie(a, b, c, d, e, f);
  } else if constexpr (kCount == 7) {
    auto& [a, b, c, d, e, f, g] = value;
    return std::tie(a, b, c, d, e, f, g);
  } else {
    static_assert(kCount == 8);
    auto& [a, b, c, d, e, f, g, h] = value;
    return std::tie(a, b, c, d, e, f, g, h);
  }
}

template <typename T>
concept List = requires(T list) { list.resize(0); };

// Gives `take` each run of bytes in turn.
template <typename T, typename Take>
void encode(const T& value, const Take& take) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    take(std::as_bytes(std::span(&value, 1)));
  } else if constexpr (!List<T>) {
    std::apply([&](const auto&... fields) { (encode(fields, take), ...); }, fields_of(value));
  } else {
    encode(value.size(), take);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      take(std::as_bytes(std::span(value)));
    } else {
      for (const auto& item : value) encode(item, take);
    }
  }
}

// Has `fill` write each of those runs. Lists keep their memory.
template <typename T, typename Fill>
void decode(T& value, const Fill& fill) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    fill(std::as_writable_bytes(std::span(&value, 1)));
  } else if constexpr (!List<T>) {
    std::apply([&](auto&... fields) { (decode(fields, fill), ...); }, fields_of(value));
  } else {
    size_t size = 0;
    decode(size, fill);
    value.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      fill(std::as_writable_bytes(std::span(value)));
    } else {
      for (auto& item : value) decode(item, fill);
    }
  }
}

}  // namespace plimsoll::ranks
