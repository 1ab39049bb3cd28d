#include "server/message_splitter.h"

#include "base/byte_size.h"
#include "server/common/json_text.h"

namespace plimsoll {
namespace {

// Text may be held back, and then become escaped arguments in a string that doubles.
constexpr int64_t kBytesPerCostlyByte = ReplyParser::kMemoryPerHeldByte + 2 * kMaxEscapedBytes;
// So that a long text which arrives at once is not charged as if all of it were costly.
constexpr size_t kSliceBytes = 128;

int64_t plain_bytes(const ReplyDelta& parts) {
  return std::ssize(parts.reasoning) + std::ssize(parts.content);
}

}  // namespace

void MessageSplitter::feed(std::string_view text, bool is_last, const AddCharge& charge) {
  while (!text.empty()) {
    const std::string_view slice = utf8_prefix(text, kSliceBytes);
    text.remove_prefix(slice.size());
    costly_text_bytes_ += std::ssize(slice);
    if (const int64_t lack = kBytesPerCostlyByte * costly_text_bytes_ - charged_bytes_; lack > 0) {
      charge(lack + 4 * kKiB, "parsing the reply");
      charged_bytes_ += lack + 4 * kKiB;
    }
    const int64_t plain_bytes_before = plain_bytes(parts_);
    parser_.feed(slice, parts_);
    costly_text_bytes_ -= plain_bytes(parts_) - plain_bytes_before;
  }
  if (is_last) parser_.finish(parts_);
  if (!options_.includes_reasoning) parts_.reasoning.clear();
  if (!options_.allows_parallel_calls) {
    std::erase_if(parts_.tool_calls, [](const ToolCallDelta& call) { return call.index > 0; });
  }
}

}  // namespace plimsoll
