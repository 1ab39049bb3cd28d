#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <charconv>

#include "base/byte_size.h"
#include "text/tokenizer/byte_alphabet.h"

namespace plimsoll::tokenizing {
namespace {

constexpr int64_t kMaxTableBytes = 256 * kMiB;

std::optional<char> parse_byte_token(std::string_view text) {
  if (text.size() != 6 || !text.starts_with("<0x") || !text.ends_with('>')) return std::nullopt;
  unsigned byte = 0;
  const char* const end = text.data() + 5;
  if (std::from_chars(text.data() + 3, end, byte, 16).ptr != end) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

DecodingTable::DecodingTable(DecoderSettings settings, int token_count)
    : settings_(std::move(settings)) {
  offsets_.reserve(token_count + 1);
  kinds_.reserve(token_count);
}

void DecodingTable::add(std::optional<std::string_view> spelling) {
  TokenKind kind = TokenKind::kAbsent;
  if (spelling) {
    kind = TokenKind::kText;
    std::string rewritten;
    if (!settings_.rewrite.empty()) spelling = rewritten = normalize(settings_.rewrite, *spelling);
    if (const auto byte = settings_.byte_fallback ? parse_byte_token(*spelling) : std::nullopt) {
      kind = TokenKind::kFallbackByte;
      bytes_ += *byte;
    } else if (const auto bytes = settings_.byte_level ? unspell_bytes(*spelling) : std::nullopt) {
      bytes_ += *bytes;
    } else {
      bytes_ += *spelling;
    }
  }
  if (bytes_.size() > kMaxTableBytes) {
    fail_input("the decoded tokens take more than {}", format_byte_size(kMaxTableBytes));
  }
  longest_token_bytes_ =
      std::max(longest_token_bytes_, static_cast<int>(bytes_.size() - offsets_.back()));
  offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
  kinds_.push_back(kind);
}

size_t DecodingTable::heap_bytes() const {
  return bytes_.capacity() + offsets_.capacity() * sizeof(uint32_t) + kinds_.capacity();
}

}  // namespace plimsoll::tokenizing
