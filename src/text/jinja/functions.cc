// The global functions: Jinja's own, and the two that `transformers` adds.

#include <ctime>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace plimsoll::jinja {
namespace {

constexpr int64_t kMaxRangeSize = 100'000;  // as in Jinja's sandbox
constexpr size_t kMaxMessageBytes = 1000;
constexpr size_t kMaxDateBytes = 1024;

Value range(const Call& call) {
  const auto [first, second, third] = call.bind({"start", "stop", "step"}, 1);
  const bool has_start = !second.is(Kind::kAbsent);
  const int64_t stop = (has_start ? second : first).as_int();
  const int64_t step = third.int_or(1);
  if (step == 0) fail_input("a range's step cannot be zero");
  List numbers(call.budget);
  for (int64_t at = has_start ? first.as_int() : 0; step > 0 ? at < stop : at > stop;) {
    if (std::ssize(numbers) == kMaxRangeSize) {
      fail_input("a range has more than {} numbers", kMaxRangeSize);
    }
    numbers.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::list(std::move(numbers));
}

template <Kind Result>
Value make_mapping(const Call& call) {
  if (call.positional.size() > 1) fail_input("'{}' takes at most one unnamed argument", call.name);
  Dict entries(call.budget);
  for (const Value& source : call.positional) {
    const Value pairs =
        source.is(Kind::kDict) ? Value::list(to_pairs(call.budget, source)) : source;
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) fail_input("'{}' needs pairs of a key and a value", call.name);
      set_entry(call.budget, entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : call.keywords) set_entry(call.budget, entries, key, value);
  return Value::dict(std::move(entries), Result);
}

Value raise_exception(const Call& call) {
  const Value message = to_string(call.budget, call.bind({"message"}, 1)[0]);
  fail_input("{}", excerpt(message.view(), kMaxMessageBytes));
}

Value strftime_now(const Call& call) {
  const Value pattern = call.bind({"format"}, 1)[0];
  call.budget.step(100);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  // The leading space tells an empty result from one that is too long.
  const std::string padded = " " + excerpt(pattern.view(), kMaxDateBytes);
  std::string date(kMaxDateBytes, '\0');
  date.resize(std::strftime(date.data(), date.size(), padded.c_str(), &local));
  if (date.empty() || pattern.text().size() > kMaxDateBytes) {
    fail_input("a date or its format is longer than {} bytes", kMaxDateBytes);
  }
  return Value::string(call.budget, date.substr(1), pattern.text().least_trusted_origin());
}

constexpr Function kFunctions[] = {
    {"range", range},
    {"dict", make_mapping<Kind::kDict>},
    {"namespace", make_mapping<Kind::kNamespace>},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
};

}  // namespace

const Function* find_function(std::string_view name) {
  return find_named<Function>(kFunctions, name);
}

}  // namespace plimsoll::jinja
