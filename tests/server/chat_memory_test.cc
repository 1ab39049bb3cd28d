// Whatever reading a chat or splitting its reply takes from the heap has been charged.

#include <gtest/gtest.h>

#include "base/byte_size.h"
#include "server/api_request.h"
#include "server/common/json_text.h"
#include "server/heap_meter.h"
#include "server/long_texts.h"
#include "server/message_splitter.h"

namespace plimsoll {
namespace {

constexpr int kCount = (1 << 11) + 1;  // just past a doubling
constexpr std::string_view kQuestion = R"("messages":[{"role":"user","content":"a"}])";

std::string array_of(std::string_view element) {
  return fmt::format("[{}{}]", repeat(std::string(element) + ",", kCount - 1), element);
}

std::string many_tools() {
  std::string tools;
  for (int at = 0; at < kCount; ++at) {
    tools += fmt::format(R"({}{{"function":{{"name":"f{}"}}}})", at > 0 ? "," : "", at);
  }
  return "[" + tools + "]";
}

std::string tool_with(std::string_view parameters) {
  return fmt::format(R"([{{"function":{{"name":"f","strict":true,"parameters":{}}}}}])",
                     parameters);
}

void expect_charged(const std::string& members) {
  // It shows only a user's content, so all else is written into that.
  const std::optional<ChatTemplate> chat_template = ChatTemplate::load(
      "no such folder", "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}");
  const ApiOptions options{.trust_request_chat_template = true};
  const ChatStyle style(&chat_template.value(), options);
  const std::string body = fmt::format("{{{},{}}}", kQuestion, members);
  const JsonShape shape = measure_json(body);
  int64_t charged_bytes = shape.tree_bytes() + shape.parser_bytes();
  const AddCharge charge = [&](int64_t bytes, std::string_view) { charged_bytes += bytes; };
  Reading reading{options, style, style.chat_template(), 1000, charge, shape};
  const int64_t peak = peak_heap_bytes([&] { parse_api_request(Api::kChat, body, {}, reading); });
  EXPECT_GT(peak, 100 * kKiB) << members.substr(0, 80);
  EXPECT_LE(peak, charged_bytes) << members.substr(0, 80);
}

TEST(ChatMemory, MessagesAreCharged) {
  const std::string long_text = json_string(repeat("a", 100 * kCount));
  const std::string dense_arguments = json_string(R"({"a":)" + array_of("[[]]") + "}");
  for (const std::string& messages : {
           array_of(R"({"role":"tool"})"),
           array_of(R"({"role":"assistant","reasoning":"a","function_call":{"name":""}})"),
           fmt::format(R"([{{"role":"assistant","reasoning":{0},"content":[{0},""]}}])", long_text),
           fmt::format(R"([{{"role":"tool","content":{0}}},{{"role":"tool"}}])", long_text),
           fmt::format(R"([{{"role":"assistant","tool_calls":{}}}])",
                       array_of(R"({"function":{"name":""}})")),
           fmt::format(R"([{{"role":"assistant","function_call":{{"name":"","arguments":{}}}}}])",
                       dense_arguments),
       }) {
    expect_charged(R"("messages":)" + messages);
  }
}

TEST(ChatMemory, ToolsAndFormatsAreCharged) {
  const std::string schema = R"({"properties":{"a":{"enum":)" + array_of("[1e9]") + "}}}";
  const std::string wide = R"({"properties":{)" + numbered_members(1000, "{}") + "}}";
  for (const std::string& tools : {many_tools(), tool_with(schema), tool_with(wide)}) {
    for (const char* choice : {R"("tool_choice":"auto")", R"("tool_choice":"required")",
                               R"("response_format":{"type":"json_object"})"}) {
      expect_charged(fmt::format(R"({},"tools":{})", choice, tools));
    }
  }
  for (const std::string& format :
       {R"("guided_json":)" + schema, R"("guided_json":)" + json_string(schema),
        R"("guided_choice":)" + array_of(R"("")")}) {
    expect_charged(fmt::format(R"({},"tools":{})", format, tool_with("{}")));
  }
}

TEST(ChatMemory, ARequestsTemplateIsCharged) {
  for (const std::string& source :
       {repeat("{{a}}", kCount), "{{" + array_of("a") + "}}", "{{" + array_of("-a.b") + "}}",
        "{{" + array_of("a[:]") + "}}", "{{" + array_of("a()") + "}}", repeat("a ", 8 * kCount)}) {
    expect_charged(R"("chat_template":)" + json_string(source));
  }
}

TEST(ChatMemory, SplittingAReplyIsCharged) {
  const ApiOptions api_options;
  const ChatStyle style(nullptr, api_options);
  Reading reading{api_options, style, nullptr, 1000, [](int64_t, std::string_view) {}};
  const std::string body = fmt::format(R"({{{},"tools":{}}})", kQuestion, tool_with("{}"));
  ReplyOptions options = parse_api_request(Api::kChat, body, {}, reading).reply;
  options.parsing.tool_format = ToolFormat::kGlm47;
  const std::string opening = "<tool_call>f<arg_key>a</arg_key><arg_value>";
  for (const std::string& text :
       {repeat("word ", 20 * kCount), repeat("<tool_call>f</tool_call>", kCount),
        opening + repeat("\x01", 40 * kCount), opening + "[" + repeat("1,", 10 * kCount)}) {
    int64_t charged_bytes = MessageSplitter::kBaseBytes;
    const int64_t peak = peak_heap_bytes([&] {
      MessageSplitter(options).feed(
          text, true, [&](int64_t bytes, std::string_view) { charged_bytes += bytes; });
    });
    // The engine has charged for a string that doubles, and the text that is fed is ours as well.
    EXPECT_LE(peak, charged_bytes + 2 * std::ssize(text)) << text.substr(0, 60);
    if (text.starts_with("word")) {
      EXPECT_EQ(charged_bytes, MessageSplitter::kBaseBytes);
    }
  }
}

}  // namespace
}  // namespace plimsoll
