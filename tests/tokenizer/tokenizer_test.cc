#include "text/tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include "support/error_message.h"
#include "support/temp_folder.h"
#include "text/tokenizer/detokenizer.h"

namespace plimsoll {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Spans = std::vector<TextSpan>;
using Strings = std::vector<std::string>;

Tokenizer load_text(std::string_view json) {
  const TempFolder folder;
  return Tokenizer::load(folder.write("tokenizer.json", json));
}

// `sections` and `options` are JSON members, each followed by a comma. The merges reach "<s>".
Tokenizer load_small(std::string_view sections = "", std::string_view options = "") {
  return load_text(fmt::format(R"({{{} "model": {{{}
      "vocab": {{"a": 0, "b": 1, "ab": 2, "<": 3, "s": 4, ">": 5, "<s": 6, "<s>": 7, "▁": 8,
                 "▁a": 9, "<0xC3>": 10, "<0xA9>": 11, "Ã": 12, "©": 13, "aÃ": 14, "Ġ": 15}},
      "merges": ["a b", "< s", "<s >", "▁ a"]}}}})",
                               sections, options));
}

constexpr std::string_view kAddedTokens = R"("added_tokens": [
    {"id": 7, "content": "<s>", "special": true},
    {"id": 16, "content": "<b>", "special": false, "normalized": false}],)";

constexpr std::string_view kSentencePieceDecoder = R"("decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)";

std::string splitting_on(std::string_view regex) {
  return fmt::format(
      R"("pre_tokenizer": {{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}},)",
      regex);
}

// What each token lets through, and last what finish() does.
Strings stream(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens,
               bool continues_text = false) {
  Detokenizer detokenizer(tokenizer, true, continues_text);
  Strings pieces;
  for (const TokenId token : tokens) detokenizer.push(token, pieces.emplace_back());
  detokenizer.finish(pieces.emplace_back());
  return pieces;
}

TEST(Tokenizer, LooksTokensUp) {
  const Tokenizer tokenizer = load_small(fmt::format("{}{}", kAddedTokens, kSentencePieceDecoder));
  EXPECT_EQ(tokenizer.size(), 17);
  EXPECT_EQ(tokenizer.longest_token_bytes(), 3);
  EXPECT_EQ(tokenizer.token_spelling(9), "▁a");
  EXPECT_EQ(tokenizer.token_bytes(9), " a");
  EXPECT_EQ(tokenizer.token_bytes(10), "\xC3");
  EXPECT_EQ(tokenizer.find_token("<b>"), 16);
  EXPECT_EQ(tokenizer.find_token("ab"), 2);
  EXPECT_EQ(tokenizer.find_token("ba"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(7));
  EXPECT_FALSE(tokenizer.is_special(16));
  for (const TokenId absent : {-1, 17, INT32_MAX}) {
    EXPECT_EQ(tokenizer.token_bytes(absent), "");
    EXPECT_EQ(tokenizer.token_spelling(absent), "");
    EXPECT_FALSE(tokenizer.is_special(absent));
    EXPECT_EQ(tokenizer.decode(std::vector{absent, 9, 10, absent, 11}, true), "aé");
  }
}

TEST(Tokenizer, CountsTheCharactersThatItDrops) {
  const Tokenizer tokenizer = load_small();
  int64_t dropped = -1;
  EXPECT_THAT(tokenizer.encode("xaéb€", false, &dropped), ElementsAre(2));
  EXPECT_EQ(dropped, 3);
  EXPECT_THAT(tokenizer.encode(Spans{{"ax", false}, {"y", true}}, false, &dropped), ElementsAre(0));
  EXPECT_EQ(dropped, 2);
  load_small("", R"("byte_fallback": true,)").encode("éx", false, &dropped);
  EXPECT_EQ(dropped, 1);
  load_small("", R"("unk_token": "s",)").encode("éx", false, &dropped);
  EXPECT_EQ(dropped, 0);
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load_small();
  for (const char* text :
       {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT(error_message([&] { tokenizer.encode(text, false); }), HasSubstr("at offset 2"));
  }
}

TEST(Tokenizer, MergesAMegabyteWithoutSpaces) {
  std::string text;
  for (int i = 0; i < 500'000; ++i) text += "ab";
  EXPECT_TRUE(load_small(splitting_on("\\\\p{L}+")).encode(text, false) ==
              std::vector<TokenId>(500'000, 2));
}

TEST(Tokenizer, OrdersAMegabyteOfCombiningCharacters) {
  std::string text = "a";
  for (int i = 0; i < 250'000; ++i) text += "\u0315\u0316";
  EXPECT_THAT(load_small(R"("normalizer": {"type": "NFC"},)").encode(text + "b", false),
              ElementsAre(2));
}

TEST(Tokenizer, GivesAPatternMoreStackAndThenAClearError) {
  const Tokenizer tokenizer = load_small(splitting_on("(?:a|bb)+s?"));
  EXPECT_EQ(tokenizer.encode(std::string(5'000, 'a'), false).size(), 5'000);
  EXPECT_THAT(error_message([&] { tokenizer.encode(std::string(1'000'000, 'a'), false); }),
              HasSubstr("gave up"));
}

TEST(Spans, MergesCrossBorders) {
  EXPECT_THAT(load_small().encode(Spans{{"a", false}, {"", true}, {"b", true}}, false),
              ElementsAre(2));
}

TEST(Spans, OnlyTheTemplateWritesSpecialTokens) {
  for (const char* options : {"", R"("ignore_merges": true,)"}) {
    const Tokenizer tokenizer = load_small(kAddedTokens, options);
    EXPECT_THAT(tokenizer.encode(Spans{{"<s>", false}, {"<s>", true}, {"<s>", false}}, false),
                ElementsAre(7, 6, 5, 7));
    EXPECT_THAT(tokenizer.encode(Spans{{"<", false}, {"s", true}, {">", false}}, false),
                ElementsAre(6, 5));
    EXPECT_THAT(tokenizer.encode(Spans{{"<", false}, {"", true}, {"s>", false}}, false),
                ElementsAre(7));
    EXPECT_THAT(tokenizer.encode(Spans{{"a<b>", true}}, false), ElementsAre(0, 16));
  }
}

TEST(Spans, OriginSurvivesNormalization) {
  const Tokenizer tokenizer = load_small(R"(
      "added_tokens": [{"id": 16, "content": "<b>", "special": true, "normalized": true}],
      "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"},
          {"type": "Replace", "pattern": {"String": "xx"}, "content": "b"}]},)");
  EXPECT_THAT(tokenizer.encode(Spans{{"＜Ｂ＞", true}, {"＜Ｂ＞", false}, {"Ａ", true}}, false),
              ElementsAre(3, 1, 5, 16, 0));
  EXPECT_THAT(tokenizer.encode(Spans{{"<", false}, {"x", true}, {"x>", false}}, false),
              ElementsAre(3, 1, 5));
  EXPECT_EQ(tokenizer.decode(std::vector{0, 16}, true), "a");
}

TEST(Spans, ASpecialTokenOfOneCharacterIsRefusedRatherThanDropped) {
  const Tokenizer tokenizer =
      load_small(R"("added_tokens": [{"id": 0, "content": "a", "special": true}],)");
  EXPECT_THAT(error_message([&] { tokenizer.encode(Spans{{"a", true}}, false); }),
              HasSubstr("only as a special token"));
}

TEST(Detokenizer, HoldsAnUnfinishedCharacter) {
  const Tokenizer tokenizer = load_small(R"("decoder": {"type": "ByteLevel"},)");
  EXPECT_THAT(stream(tokenizer, {14, 13, 15}), ElementsAre("a", "é", " ", ""));
  EXPECT_THAT(stream(tokenizer, {13, 12, 14}), ElementsAre("\uFFFD", "", "\uFFFDa", "\uFFFD"));
}

TEST(Detokenizer, HoldsARunOfByteTokensUntilItsFateIsKnown) {
  const Tokenizer tokenizer = load_small(kSentencePieceDecoder);
  EXPECT_THAT(stream(tokenizer, {10, 11, 0}), ElementsAre("", "", "éa", ""));
  EXPECT_THAT(stream(tokenizer, {10, 11, 11, 10}),
              ElementsAre("", "", "\uFFFD\uFFFD\uFFFD", "\uFFFD", ""));
}

TEST(Detokenizer, KeepsTheLeadingSpaceAfterAPrompt) {
  for (const std::string_view decoder :
       {kSentencePieceDecoder, {R"("decoder": {"type": "Metaspace", "replacement": "▁"},)"}}) {
    const Tokenizer tokenizer = load_small(decoder);
    EXPECT_THAT(stream(tokenizer, {9, 9}, false), ElementsAre("a", " a", ""));
    EXPECT_THAT(stream(tokenizer, {9, 9}, true), ElementsAre(" a", " a", ""));
  }
}

TEST(Detokenizer, OutlivesMovesOfItselfAndOfTheTokenizer) {
  Tokenizer first = load_small(kSentencePieceDecoder);
  Detokenizer detokenizer(first, true, false);
  std::string text;
  detokenizer.push(10, text);
  const Tokenizer second = std::move(first);
  Detokenizer moved(second, true, false);
  moved = std::move(detokenizer);
  moved.push(11, text);
  moved.finish(text);
  EXPECT_EQ(text, "é");
}

using Refusals = std::vector<std::pair<std::string, std::string>>;

TEST(Loading, NamesAMissingFile) {
  const TempFolder folder;
  EXPECT_THAT(error_message([&] { Tokenizer::load(folder.path() / "none.json"); }),
              HasSubstr("none.json: it cannot be read: No such file"));
  EXPECT_THAT(error_message([&] { Tokenizer::load(folder.path()); }), HasSubstr("directory"));
}

TEST(Loading, NamesWhatIsBroken) {
  const auto model = [](const char* vocab, const char* merges) {
    return fmt::format(R"({{"model": {{"vocab": {}, "merges": {}}}}})", vocab, merges);
  };
  const Refusals refusals = {
      {"", "not valid JSON"},
      {R"({"model": {"vocab": {"a": 0)", "not valid JSON"},
      {"[]", "is not an object"},
      {"{}", "model must be an object"},
      {std::string(100'000, '['), "levels deep"},
      {'"' + std::string(100'000, 'a') + '"', "a string of 100000 bytes"},
      {R"({"model": {"vocab": [["a", 0.5]], "type": "Unigram"}})", R"("Unigram" is not supported)"},
      {model("[]", "[]"), "model.vocab is missing"},
      {model("{}", "null"), "model.merges is missing"},
      {model(R"({"a": -1})", "[]"), "the id -1"},
      {model(R"({"a": 4000000000})", "[]"), "the id 4000000000"},
      {model(R"({"a": "0"})", "[]"), "no whole number for 'a'"},
      {model(R"({"a": 0, "b": 0})", "[]"), "share the id 0"},
      {model(R"({"a": 0, "a": 1})", "[]"), "has two ids"},
      {model(R"({"a": 0})", R"(["a a"])"), "needs the token 'aa'"},
      {model(R"({"a": 0})", R"(["a a a"])"), "entry 0 of model.merges is not a pair"},
      {model(R"({"a": 0})", R"([["a"]])"), "not a pair"},
      {model(R"({"a": 0})", R"([["a", ["a"]]])"), "not a pair"},
      {model(R"({"a": 0})", "[7]"), "not a pair"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT(error_message([&] { load_text(refusal.first); }), HasSubstr(refusal.second));
  }
}

TEST(Loading, NamesWhatIsUnsupported) {
  const Refusals refusals = {
      {R"("normalizer": {"type": "Precompiled"},)", R"(normalizer.type "Precompiled" is not)"},
      {R"("normalizer": {"type": "Prepend", "prepend": 1},)", "prepend must be a string"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]},)",
       R"(pre_tokenizer.pretokenizers[0].type "UnicodeScripts")"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""},)", "one character"},
      {R"("post_processor": {"type": "Other"},)", R"(post_processor.type "Other")"},
      {R"("post_processor": {"type": "BertProcessing", "cls": ["a", 0], "sep": ["z", 99]},)",
       "the id 99, which no token has"},
      {R"("decoder": {"type": "WordPiece"},)", R"(decoder.type "WordPiece")"},
      {R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteLevel"}]},)",
       "at this place"},
      {R"("added_tokens": [{"id": 16}],)", "content must be a string"},
      {R"("added_tokens": ["a"],)", "added_tokens[0] is not an object"},
      {splitting_on("(a"), "does not compile"},
      {splitting_on("\\\\h"), "'\\h' in the pattern"},
      {splitting_on("[a&&b]"), "'&&' in the pattern"},
      {splitting_on("a{1,3}+"), "'}+' in the pattern"},
      {splitting_on("(?m:.)"), "'(?m:' in the pattern"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT(error_message([&] { load_small(refusal.first); }), HasSubstr(refusal.second));
  }
  EXPECT_THAT(error_message([] { load_small("", R"("dropout": 0.1,)"); }), HasSubstr("dropout"));
  EXPECT_THAT(error_message([] { load_small("", R"("end_of_word_suffix": "</w>",)"); }),
              HasSubstr("end_of_word_suffix"));
}

TEST(Loading, RefusesAFileThatOutgrowsThePlannedMemory) {
  std::string json = R"({"model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a")";
  for (int i = 0; i < 60'000; ++i) json += R"(,"a a")";
  EXPECT_THAT(error_message([&] { load_text(json + "]}}"); }), HasSubstr("memory is planned for"));
}

}  // namespace
}  // namespace plimsoll
