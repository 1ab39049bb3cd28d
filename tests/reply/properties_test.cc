#include <malloc.h>

#include <algorithm>
#include <random>

#include "reply/parsing.h"

#ifdef PLIMSOLL_SANITIZED
#include <sanitizer/allocator_interface.h>
#endif

namespace plimsoll {
namespace {

using enum ToolFormat;

// Replies cut into the parts that damage moves about. Each @ is text that must not get lost.
const std::pair<ToolFormat, std::string_view> kReplies[] = {
    {kHermes, R"(@~<tool_call>~{~"name"~:~"f"~,~"arguments"~:~{~"~@~"~:~[~-1.5~,~"~@~\u00e9~é~"~])"
              R"(~}~}~</tool_call>)"},
    {kLlama3Json, R"(<|python_tag|>~{~"parameters"~:~{~"a"~:~"~@~\~n~"~}~,~"name"~:~"f"~}~;)"},
    {kQwenXml,
     "<tool_call>~\n~<function=~f~>~<parameter=~note~>~\n~@~\n~</parameter>~<parameter=~"
     "list~>~[~\"~@~\"~]~</parameter>~</function>~</tool_call>"},
    {kGlm45,
     "<tool_call>~f~\n~<arg_key>~@~</arg_key>~<arg_value>~{~'~@~'~:~None~}~</arg_value>~"
     "</tool_call>"},
};

std::string damaged_reply(std::string_view reply, std::mt19937& random) {
  std::vector<std::string> parts;
  std::istringstream stream("<think>~@~ ~</think>~" + std::string(reply) + "~" +
                            std::string(reply));
  for (std::string part; std::getline(stream, part, '~');) parts.push_back(part);
  const unsigned damage_percent = random() % 12;
  const size_t part_count = random() % 3 == 0 ? random() % parts.size() : parts.size();
  std::string text;
  for (size_t at = 0; at < part_count; ++at) {
    if (random() % 100 < damage_percent) text += parts[random() % parts.size()];
    if (random() % 100 >= damage_percent) text += parts[at];
  }
  return text;
}

std::vector<std::string_view> random_pieces(std::string_view text, std::mt19937& random) {
  std::vector<std::string_view> pieces;
  for (size_t at = 0; at < text.size(); at += pieces.back().size()) {
    pieces.push_back(text.substr(at, random() % 9));
  }
  return pieces;
}

TEST(ReplyPropertiesTest, DamagedRepliesLoseNoTextHoweverTheyAreCut) {
  int call_count = 0;
  for (unsigned seed = 0; seed < 4000 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const auto& [format, reply] = kReplies[seed % std::size(kReplies)];
    const ReplyParserOptions options = options_for(format, random() % 2 == 0);
    const std::string text = damaged_reply(reply, random);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << text);

    const Parsed whole = seed < 40 ? parse(options, text) : parse_pieces(options, {text});
    EXPECT_EQ(parse_pieces(options, random_pieces(text, random)), whole);
    std::string output = whole.reasoning + whole.content;
    for (const std::string& call : whole.calls) output += call;
    EXPECT_EQ(std::ranges::count(output, '@'), std::ranges::count(text, '@')) << whole;
    call_count += static_cast<int>(whole.calls.size());
  }
  EXPECT_GT(call_count, 2000);
}

int64_t heap_bytes() {
#ifdef PLIMSOLL_SANITIZED
  return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

TEST(ReplyPropertiesTest, EndlessTextIsNeitherHeldNorLost) {
  struct Case {
    ToolFormat format;
    std::string_view start;
    char filler;
  };
  const Case cases[] = {
      {kHermes, "", ' '},
      {kHermes, "<tool_call>", ' '},
      {kHermes, R"(<tool_call>{"arguments": {"a": ")", '\x01'},
      {kHermes, R"(<think><tool_call>{"arguments": {")", '\x01'},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": )", '['},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": )", '1'},
      {kLlama3Json, "", '{'},
      {kQwenXml, "<think><tool_call><function=f><parameter=", '\x01'},
      {kQwenXml, "<think><tool_call><function=f><parameter=any>[\"", '\x01'},
      {kGlm45, "<tool_call>", 'x'},
      {kGlm45, "<think>", '<'},
  };
  constexpr int64_t kMaxBytes =
      ReplyParser::kBaseMemoryBytes + ReplyParser::kMemoryPerHeldByte * ReplyParser::kMaxHeldBytes;
  for (const auto& [format, start, filler] : cases) {
    const std::string piece(1024, filler);
    const ReplyParserOptions options = options_for(format);
    const int64_t bytes_before = heap_bytes();
    ReplyParser parser(options);
    int64_t held_bytes = 0;
    for (int count = 0; count < 200; ++count) {
      {
        ReplyDelta delta;
        parser.feed(count == 0 ? start : piece, delta);
        held_bytes += std::ssize(piece) - std::ssize(delta.reasoning) - std::ssize(delta.content);
        for (const ToolCallDelta& call : delta.tool_calls) held_bytes -= std::ssize(call.arguments);
      }
      ASSERT_LE(held_bytes, ReplyParser::kMaxHeldBytes + std::ssize(piece)) << start;
      ASSERT_LE(heap_bytes() - bytes_before, kMaxBytes) << start;
    }
  }
}

}  // namespace
}  // namespace plimsoll
