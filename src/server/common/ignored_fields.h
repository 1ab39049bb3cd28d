#pragma once

#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace plimsoll {

// The fields of one request that have no effect.
class IgnoredFields {
 public:
  explicit IgnoredFields(bool is_strict) : is_strict_(is_strict) {}

  // If strict, this refuses the request, and `reason` follows the field's name in the error.
  void add(std::string_view field, std::string_view reason);

  // Safe and short enough for a header. A field of several elements of an array is there once.
  const std::string& list() const { return list_; }

 private:
  bool is_strict_;
  std::string list_;
};

// Logs each ignored field the first time that it is seen. Any thread may use it.
class IgnoredFieldLog {
 public:
  static constexpr size_t kMaxNames = 64;

  void note(const IgnoredFields& fields);

 private:
  std::mutex mutex_;
  std::set<std::string, std::less<>> names_;
};

}  // namespace plimsoll
