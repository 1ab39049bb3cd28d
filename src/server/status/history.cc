#include "server/status/history.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "base/byte_size.h"
#include "base/log.h"

namespace plimsoll::status {

template <typename Row>
void History::store(Ring<Row>& ring, const Row& row) {
  if (ring.rows.empty()) {
    try {
      ring.charge = charge_(kSampleCount * int64_t{sizeof(Row)}, "the status page's history");
    } catch (const Error& refusal) {
      return log_debug("{}", refusal.what());
    }
    ring.rows.resize(kSampleCount);
  }
  ring.rows[count_ % kSampleCount] = row;
}

void History::record(const Activity& activity, const std::map<std::string, PoolFigures>& pools) {
  const std::lock_guard lock(mutex_);
  store(activity_, activity);
  if (activity_.rows.empty()) return;
  for (auto& [id, ring] : pools_) {
    if (!ring.rows.empty()) store(ring, {});
  }
  for (const auto& [id, figures] : pools) store(pools_[id], figures);
  ++count_;
}

ChargedText History::add_samples(std::string object, int64_t after_milliseconds) const {
  // An open page asks for a sample or two, and goes on working while request memory is full.
  constexpr int64_t kUnchargedSamples = 4;
  constexpr int64_t kMostBytesPerRow = kKiB / 2;

  const std::lock_guard lock(mutex_);
  int64_t first = std::max<int64_t>(count_ - kSampleCount, 0);
  while (first < count_ &&
         activity_.rows[first % kSampleCount].milliseconds <= after_milliseconds) {
    ++first;
  }
  ChargedText result{.text = std::move(object)};
  if (count_ - first > kUnchargedSamples) {
    const int64_t bytes =
        std::ssize(result.text) + (count_ - first) * (1 + std::ssize(pools_)) * kMostBytesPerRow;
    result.charge = charge_(bytes, "the status page's history");
    result.text.reserve(bytes);
  }
  result.text.back() = ',';
  result.text += R"("samples":[)";
  for (int64_t number = first; number < count_; ++number) {
    if (number > first) result.text += ',';
    write_sample(number % kSampleCount, result.text);
  }
  result.text += "]}";
  return result;
}

void History::write_sample(int64_t slot, std::string& text) const {
  const Activity& activity = activity_.rows[slot];
  fmt::format_to(std::back_inserter(text),
                 R"({{"milliseconds":{},"generated_tokens":{},"pipeline_samples":{},)"
                 R"("running":{},"waiting":{},"pools":{{)",
                 activity.milliseconds, activity.generated_tokens, activity.pipeline_samples,
                 activity.running, activity.waiting);
  for (const auto& [id, ring] : pools_) {
    if (ring.rows.empty() || ring.rows[slot] == PoolFigures{}) continue;
    if (text.back() != '{') text += ',';
    // The program makes the ids, of letters, digits and dots.
    fmt::format_to(std::back_inserter(text), R"("{}":[{}])", id, fmt::join(ring.rows[slot], ","));
  }
  text += "}}";
}

}  // namespace plimsoll::status
