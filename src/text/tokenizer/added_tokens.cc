#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <tuple>

#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

bool touches_word(std::string_view text, ByteRange range) {
  return (range.begin > 0 && is_word_character(character_before(text, range.begin).code)) ||
         (range.end < text.size() && is_word_character(character_at(text, range.end).code));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  // Tokens can normalize to the same content. Then a special one wins, or else the lowest id.
  std::sort(tokens_.begin(), tokens_.end(), [](const AddedToken& a, const AddedToken& b) {
    return std::tie(a.content, a.special, b.id) < std::tie(b.content, b.special, a.id);
  });
  tokens_.shrink_to_fit();
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

const AddedToken* AddedTokenFinder::longest_at(MarkedView input, size_t offset) const {
  const AddedToken* longest = nullptr;
  auto first = tokens_.begin();
  auto last = tokens_.end();
  bool from_caller = false;
  for (size_t depth = 0; first != last && offset + depth < input.text.size(); ++depth) {
    const auto byte = static_cast<uint8_t>(input.text[offset + depth]);
    const auto byte_of = [depth](const AddedToken& token) {
      return static_cast<uint8_t>(token.content[depth]);
    };
    first = std::partition_point(first, last, [&](auto& token) { return byte_of(token) < byte; });
    last = std::partition_point(first, last, [&](auto& token) { return byte_of(token) == byte; });
    from_caller |= (input.marks[offset + depth] & kFromCaller) != 0;
    for (; first != last && first->content.size() == depth + 1; ++first) {
      if (!first->special || !from_caller) longest = &*first;
    }
  }
  return longest;
}

void AddedTokenFinder::split(MarkedView input, const std::function<void(MarkedView)>& take_text,
                             const std::function<void(TokenId)>& take_token) const {
  const std::string_view text = input.text;
  size_t done = 0;
  size_t white_space_end = 0;  // remembered, so that a long run is crossed only once
  for (size_t offset = 0; !tokens_.empty() && offset < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[offset])] ? longest_at(input, offset) : nullptr;
    if (token == nullptr) {
      ++offset;
      continue;
    }
    ByteRange range{offset, offset + token->content.size()};
    // As in `tokenizers`, the search goes on from here even if white space is stripped.
    offset = range.end;
    if (token->single_word && touches_word(text, range)) continue;
    if (token->strips_left) range.begin = skip_white_space_backwards(text, range.begin, done);
    if (token->strips_right) {
      range.end = white_space_end = skip_white_space(text, std::max(range.end, white_space_end));
    }
    if (done < range.begin) take_text(input.slice({done, range.begin}));
    if (range.begin < range.end) take_token(token->id);
    done = range.end;
  }
  if (done < text.size()) take_text(input.slice({done, text.size()}));
}

size_t AddedTokenFinder::heap_bytes() const {
  size_t bytes = tokens_.capacity() * sizeof(AddedToken);
  for (const AddedToken& token : tokens_) bytes += token.content.capacity() + 24;  // malloc's share
  return bytes;
}

}  // namespace plimsoll::tokenizing
