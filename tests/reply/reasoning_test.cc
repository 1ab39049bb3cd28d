#include "reply/parsing.h"

namespace plimsoll {
namespace {

const std::string kCall = R"(<tool_call>{"name": "now", "arguments": {}}</tool_call>)";

Parsed parse_closed(const std::string& text) {
  return parse(ToolFormat::kHermes, text);
}
Parsed parse_open(const std::string& text) {
  return parse(options_for(ToolFormat::kHermes, /*starts_in_reasoning=*/true), text);
}

TEST(ReasoningTest, TheReplyOrThePromptOpensIt) {
  const Parsed expected{"a\n\n<b", "c </think>\n"};
  EXPECT_EQ(parse_closed("\n<think>\na\n\n<b\n</think>\n\nc </think>\n"), expected);
  EXPECT_EQ(parse_open("a\n\n<b</think>c </think>\n"), expected);
  EXPECT_EQ(parse_open("<think>a\n\n<b</think>c </think>\n"), expected);
  EXPECT_EQ(parse_closed("<think>\n\n</think>\n\nc"), (Parsed{"", "c"}));
}

TEST(ReasoningTest, OnlyTheFirstTextCanOpenIt) {
  for (const std::string text : {" a <think>b</think>", "\n<thin", "<thinker>", "\n", ""}) {
    EXPECT_EQ(parse_closed(text), Parsed{.content = text});
  }
}

TEST(ReasoningTest, ACutOffReplyIsAllReasoning) {
  EXPECT_EQ(parse_closed("<think>a </thi"), Parsed{"a </thi"});
  EXPECT_EQ(parse_open("<thi"), Parsed{"<thi"});
  EXPECT_EQ(parse_open("a <tool_call>{\"na"), Parsed{"a <tool_call>{\"na"});
}

TEST(ReasoningTest, CallsThatEndTheReplyCountEvenInsideIt) {
  EXPECT_EQ(parse_open("a\n" + kCall + "\n" + kCall), (Parsed{"a", "", {"now{}", "now{}"}}));
  EXPECT_EQ(parse_open("a\n" + kCall + "\n</think>\n"), (Parsed{"a", "", {"now{}"}}));
  EXPECT_EQ(parse_open("<tool_call> fits. " + kCall), (Parsed{"<tool_call> fits.", "", {"now{}"}}));
  EXPECT_EQ(parse(options_for(ToolFormat::kQwenXml, true),
                  "a\n<tool_call>\n<function=now>\n</function>\n</tool_call>"),
            (Parsed{"a", "", {"now{}"}}));
}

TEST(ReasoningTest, ADraftOfACallStaysInIt) {
  EXPECT_EQ(parse_open(kCall + " No.</think>b"), (Parsed{kCall + " No.", "b"}));
  EXPECT_EQ(parse_open(kCall + "</think>" + kCall), (Parsed{kCall, "", {"now{}"}}));
}

TEST(ReasoningTest, ALongCallInsideItStreams) {
  const std::string text(ReplyParser::kMaxHeldBytes, 'x');
  const ReplyDelta delta = sent_after(options_for(ToolFormat::kQwenXml, true),
                                      "a<tool_call><function=f><parameter=text>" + text);
  EXPECT_EQ(delta.reasoning, "a");
  EXPECT_EQ(delta.tool_calls.at(0).arguments, "{\"text\": \"" + text);
}

TEST(ReasoningTest, TheEndOfThePromptTellsWhereTheReplyStarts) {
  struct Case {
    std::string_view prompt;
    bool think, think_first;
  };
  const Case cases[] = {
      {"<|im_start|>assistant\n", false, true},
      {"<|im_start|>assistant\n<think>\n", true, true},
      {"<|im_start|>assistant\n<think>\n\n</think>\n\n", false, false},
      {"<|assistant|></think>", false, false},
      {"<｜User｜>What is </think>?<｜Assistant｜>", false, true},
      {"<|user|>What is <think><|assistant|>", false, true},
      {"[INST] What is <think> [/INST]", false, true},
      {"<|im_start|>assistant\n<think>\nSo far", true, true},
      {"<|im_start|>assistant\n<think>a</think>So far", false, false},
  };
  for (const auto& [prompt, think, think_first] : cases) {
    EXPECT_EQ(starts_in_reasoning(ReasoningFormat::kThink, prompt), think) << prompt;
    EXPECT_EQ(starts_in_reasoning(ReasoningFormat::kThinkFirst, prompt), think_first) << prompt;
    EXPECT_FALSE(starts_in_reasoning(ReasoningFormat::kNone, prompt));
  }
}

}  // namespace
}  // namespace plimsoll
