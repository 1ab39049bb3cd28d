#include "text/chat/chat_template.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "support/error_message.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

using testing::HasSubstr;

constexpr std::string_view kHello = R"([{"role": "user", "content": "hi"}])";

class ChatTemplateTest : public testing::Test {
 protected:
  // Puts the caller's spans between « and ».
  std::string render(const std::optional<std::string>& source = {},
                     std::string_view messages = kHello) const {
    const auto chat_template = ChatTemplate::load(folder.path(), source);
    std::string marked;
    for (const TextSpan& span : chat_template.value().render(Json::parse(messages), options)) {
      marked += span.from_caller ? "«" + span.text + "»" : span.text;
    }
    return marked;
  }

  std::string failure(const std::optional<std::string>& source = {},
                      std::string_view messages = kHello) const {
    return error_message([&] { render(source, messages); });
  }

  ErrorKind failure_kind(const std::string& source, std::string_view messages = kHello) const {
    try {
      render(source, messages);
    } catch (const Error& error) {
      return error.kind();
    }
    return ErrorKind::kInternal;
  }

  TempFolder folder;
  ChatRenderOptions options;
};

TEST_F(ChatTemplateTest, PrefersTheJinjaFileThenTheConfigThenTheProcessorsFile) {
  EXPECT_FALSE(ChatTemplate::load(folder.path()));
  folder.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_FALSE(ChatTemplate::load(folder.path()));
  folder.write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(render(), "processor");
  folder.write("tokenizer_config.json", R"({"chat_template": "inline", "eos_token": "</s>"})");
  EXPECT_EQ(render(), "inline");
  folder.write("chat_template.jinja", "file\n");
  EXPECT_EQ(render(), "file");
  EXPECT_EQ(render("given{{ eos_token }}"), "given</s>");
}

TEST_F(ChatTemplateTest, ChoosesAmongNamedTemplates) {
  folder.write("tokenizer_config.json", R"({"chat_template": [
      {"name": "rag", "template": "{% broken"}, {"name": "default", "template": "plain"},
      {"name": "tool_use", "template": "tools"}]})");
  EXPECT_EQ(render(), "plain");
  const Json tools = Json::array();
  options.tools = &tools;
  EXPECT_EQ(render(), "tools");
  EXPECT_EQ(render("given"), "given");
  folder.write("additional_chat_templates/tool_use.jinja", "tool file");
  EXPECT_EQ(render(), "tool file");
  options.tools = nullptr;
  EXPECT_THAT(failure(), HasSubstr("none named 'default'"));
}

TEST_F(ChatTemplateTest, ReadsSpecialTokensInEveryForm) {
  folder.write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "unk_token": null,
      "add_bos_token": true, "extra_special_tokens": {"image_token": "<i>"}})");
  folder.write("special_tokens_map.json",
               R"({"eos_token": {"content": "</s>"}, "pad_token": "_"})");
  EXPECT_EQ(render("{{ bos_token ~ eos_token ~ pad_token ~ image_token ~ unk_token }}"
                   "{{ add_bos_token }}"),
            "<s></s>_<i>");
}

TEST_F(ChatTemplateTest, LoadsAConfigWithManyAddedTokens) {
  std::string config = R"({"chat_template": "{{ eos_token }}", "added_tokens_decoder": {)";
  for (int id = 0; id < 200'000; ++id) config += fmt::format(R"("{}": {{"content": "t"}},)", id);
  folder.write("tokenizer_config.json", config + R"("end": {}}, "eos_token": "</s>"})");
  EXPECT_EQ(render(), "</s>");
}

TEST_F(ChatTemplateTest, NamesTheBrokenFile) {
  folder.write("tokenizer_config.json", "{");
  EXPECT_THAT(failure(), HasSubstr("tokenizer_config.json is not valid JSON"));
  folder.write("tokenizer_config.json", R"({"chat_template": [3]})");
  EXPECT_THAT(failure(), HasSubstr("tokenizer_config.json must be a string"));
  folder.write("chat_template.jinja", "\n{% oops %}");
  EXPECT_THAT(failure(), HasSubstr("chat_template.jinja: line 2: unknown or misplaced tag 'oops'"));
}

TEST_F(ChatTemplateTest, OnlyAStandardRoleOfAMessageIsTheTemplates) {
  EXPECT_EQ(render("{% for m in messages %}{{ '<|' + m.role + '|>' }}{{ m.content }}{% endfor %}",
                   R"([{"role": "user", "content": "user"}, {"role": "end"}, {"role": "User"},
                       {"role": "observation", "content": [{"role": "user"}]}])"),
            "<|user|>«user»<|«end»|><|«User»|><|observation|>[{'«role»': '«user»'}]");
}

TEST_F(ChatTemplateTest, ToolsAndVariablesAreTheCallers) {
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
  const Json tools = Json::parse(R"([{"role": "user"}])");
  const Json variables = Json::parse(R"({"bos_token": "<b>", "role": "user"})");
  options.tools = &tools;
  options.variables = &variables;
  EXPECT_EQ(render("{{ bos_token }}{{ eos_token }}{{ role }}{{ tools | tojson }}"),
            R"(«<b>»</s>«user»[{"«role»": "«user»"}])");
}

TEST_F(ChatTemplateTest, ContinuesTheFinalMessage) {
  options.continue_final_message = true;
  EXPECT_THAT(failure("x"), HasSubstr("both set"));
  options.add_generation_prompt = false;
  EXPECT_EQ(render("<a>{{ messages[0].content }}</a>"), "<a>«hi»");
  EXPECT_THAT(failure("nothing"), HasSubstr("drops or rewrites"));
  EXPECT_THAT(failure("x", R"([{"content": [{"type": "image"}]}])"), HasSubstr("no text"));
}

TEST_F(ChatTemplateTest, RefusesInputsOfTheWrongShape) {
  EXPECT_THAT(failure("x", "[]"), HasSubstr("at least one message"));
  EXPECT_THAT(failure("x", R"(["hi"])"), HasSubstr("array of objects"));
  EXPECT_THAT(failure("x", R"([{"a": )" + std::string(99, '[') + std::string(99, ']') + "}]"),
              HasSubstr("nests more than"));
  const Json object = Json::parse(R"({"messages": []})");
  options.variables = &object;
  EXPECT_THAT(failure("x"), HasSubstr("'messages' cannot be a template variable"));
  options.tools = &object;
  EXPECT_THAT(failure("x"), HasSubstr("tools must be an array"));
}

TEST_F(ChatTemplateTest, OnlyRunningOutOfMemoryIsDoesNotFit) {
  options.max_memory_bytes = 100'000;
  EXPECT_EQ(failure_kind("{{ raise_exception('no') }}"), ErrorKind::kInvalidInput);
  EXPECT_EQ(failure_kind("{{ 'a' * 100000 }}"), ErrorKind::kDoesNotFit);
  EXPECT_EQ(failure_kind("x", R"([{"content": ")" + std::string(100'000, 'a') + "\"}]"),
            ErrorKind::kDoesNotFit);
}

}  // namespace
}  // namespace plimsoll
