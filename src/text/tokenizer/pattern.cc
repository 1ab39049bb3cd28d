#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "base/byte_size.h"
#include "base/error.h"
#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

std::string describe_pcre2_error(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

Pattern Pattern::literal(std::string text) {
  if (text.empty()) fail_input("an empty string as a pattern is not supported");
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  const std::string translated = "(*LF)" + translate_regex(source);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code =
      pcre2_compile(units(translated), translated.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                    &error, &error_offset, nullptr);
  if (code == nullptr) {
    fail_input("the pattern '{}' does not compile: {}", source, describe_pcre2_error(error));
  }
  Pattern pattern;
  pattern.source_ = source;
  pattern.code_.reset(code, pcre2_code_free);
  // Where executable memory is forbidden, PCRE2 interprets the pattern instead.
  pattern.has_machine_code_ = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
  return pattern;
}

size_t Pattern::heap_bytes() const {
  size_t compiled_bytes = 0;
  size_t machine_code_bytes = 0;
  if (code_) pcre2_pattern_info(code_.get(), PCRE2_INFO_SIZE, &compiled_bytes);
  if (has_machine_code_) pcre2_pattern_info(code_.get(), PCRE2_INFO_JITSIZE, &machine_code_bytes);
  return source_.capacity() + compiled_bytes + machine_code_bytes;
}

Matches::Matches(const Pattern& pattern, std::string_view text) : pattern_(pattern), text_(text) {
  if (!pattern.code_) return;
  match_data_ = pcre2_match_data_create(1, nullptr);
  if (match_data_ == nullptr) throw std::bad_alloc();
}

Matches::~Matches() {
  pcre2_match_data_free(match_data_);
}

std::optional<ByteRange> Matches::next() {
  while (const std::optional<ByteRange> match = search()) {
    // An empty match does not count where another has just ended.
    if (match->begin == match->end && match->end == previous_end_) {
      if (offset_ == text_.size()) break;
      offset_ += character_at(text_, offset_).bytes;
      continue;
    }
    offset_ = previous_end_ = match->end;
    return match;
  }
  return std::nullopt;
}

std::optional<ByteRange> Matches::search() {
  if (!pattern_.code_) {
    const size_t begin = text_.find(pattern_.source_, offset_);
    if (begin == std::string_view::npos) return std::nullopt;
    return ByteRange{begin, begin + pattern_.source_.size()};
  }
  int result = pattern_.has_machine_code_
                   ? pcre2_jit_match(pattern_.code_.get(), units(text_), text_.size(), offset_, 0,
                                     match_data_, nullptr)
                   : search_with_more_room();
  if (result < PCRE2_ERROR_NOMATCH && pattern_.has_machine_code_) result = search_with_more_room();
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    fail_input(
        "the tokenizer's pattern '{}' gave up on a run of text near byte {} of {} ({}); "
        "break up or shorten that run",
        pattern_.source_, offset_, text_.size(), describe_pcre2_error(result));
  }
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(match_data_);
  return ByteRange{offsets[0], offsets[1]};
}

// PCRE2's default limits are fixed, so a long enough run meets them. These grow with the text.
int Matches::search_with_more_room() {
  const size_t room_bytes = 128 * kKiB + 4 * text_.size();
  const size_t steps = std::min<size_t>(10'000'000 + 32 * text_.size(), UINT32_MAX);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const std::unique_ptr<pcre2_jit_stack, void (*)(pcre2_jit_stack*)> stack(
      pattern_.has_machine_code_ ? pcre2_jit_stack_create(32 * kKiB, room_bytes, nullptr) : nullptr,
      pcre2_jit_stack_free);
  if (!context) throw std::bad_alloc();
  pcre2_set_match_limit(context.get(), static_cast<uint32_t>(steps));
  pcre2_set_heap_limit(context.get(), static_cast<uint32_t>(room_bytes / kKiB));
  pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
  return pcre2_match(pattern_.code_.get(), units(text_), text_.size(), offset_, PCRE2_NO_UTF_CHECK,
                     match_data_, context.get());
}

}  // namespace plimsoll::tokenizing
