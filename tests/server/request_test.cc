#include <gmock/gmock.h>

#include <cmath>

#include "base/byte_size.h"
#include "base/json.h"
#include "server/api_request.h"
#include "server/common/api_error.h"
#include "server/common/json_shape.h"
#include "server/common/json_text.h"
#include "server/heap_meter.h"
#include "server/long_texts.h"
#include "server/written_reply.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr int kVocabularySize = 1000;

ApiRequest parse(Api api, std::string_view body) {
  const SamplingParams defaults{.temperature = 0.5, .top_k = 20, .max_tokens = 99};
  const ApiOptions options;
  const ChatStyle style(nullptr, options);
  Reading reading{options, style, nullptr, kVocabularySize, [](int64_t, std::string_view) {}};
  ApiRequest request = parse_api_request(api, body, defaults, reading);
  request.reply.ignored_fields = reading.ignored.list();
  return request;
}

std::string with_input(Api api, std::string_view members) {
  return fmt::format(
      "{{{},{}}}",
      api == Api::kChat ? R"("messages":[{"role":"user","content":"a"}])" : R"("prompt":"a")",
      members);
}

ApiRequest parse_with(Api api, std::string_view members) {
  return parse(api, with_input(api, members));
}

// A later member replaces an earlier one of the same name, so `members` can replace the input.
void expect_refusal(Api api, std::string_view members, std::string_view field,
                    std::string_view problem) {
  try {
    parse_with(api, members);
    ADD_FAILURE() << "accepted " << members;
  } catch (const ApiError& error) {
    const Json body = parse_json(error.body(), "the error").at("error");
    EXPECT_EQ(body.at("code").get<int>(), 400) << members;
    EXPECT_EQ(body.at("param").get<std::string>(), field) << members;
    EXPECT_THAT(error.what(), HasSubstr(fmt::format("'{}' {}", field, problem)));
  }
}

TEST(ApiRequest, ReadsEverySamplingField) {
  const SamplingParams sampling =
      parse_with(Api::kCompletions,
                 R"("n":2,"temperature":0,"top_p":0.25,"top_k":-1,"min_p":0.125,"seed":-2,
                    "presence_penalty":1,"frequency_penalty":-2,"repetition_penalty":1.5,
                    "logit_bias":{"7":-100},"stop":["x","y"],"stop_token_ids":[3],"min_tokens":4.0,
                    "max_tokens":9,"max_completion_tokens":5,"ignore_eos":true,"logprobs":3,
                    "skip_special_tokens":false,"include_stop_str_in_output":true)")
          .sampling;
  EXPECT_THAT(
      (std::vector{sampling.temperature, sampling.top_p, sampling.min_p, sampling.presence_penalty,
                   sampling.frequency_penalty, sampling.repetition_penalty}),
      ElementsAre(0, 0.25, 0.125, 1, -2, 1.5));
  EXPECT_THAT((std::vector{sampling.n, sampling.top_k, sampling.min_tokens, *sampling.max_tokens,
                           *sampling.logprobs}),
              ElementsAre(2, -1, 4, 5, 3));
  EXPECT_EQ(sampling.seed, UINT64_MAX - 1);
  EXPECT_THAT(sampling.logit_bias, ElementsAre(Pair(7, -100)));
  EXPECT_THAT(sampling.stop, ElementsAre("x", "y"));
  EXPECT_THAT(sampling.stop_token_ids, ElementsAre(3));
  EXPECT_TRUE(sampling.ignore_eos && sampling.include_stop_str_in_output);
  EXPECT_FALSE(sampling.skip_special_tokens);
}

TEST(ApiRequest, UnsetAndNullFieldsKeepTheModelsDefaults) {
  const ApiRequest chat = parse_with(Api::kChat, R"("temperature":null)");
  EXPECT_EQ(chat.sampling.temperature, 0.5);
  EXPECT_EQ(chat.sampling.top_k, 20);
  EXPECT_EQ(chat.sampling.max_tokens, 99);
  EXPECT_FALSE(chat.add_special_tokens);
  const ApiRequest completion = parse(Api::kCompletions, R"({"prompt":"a"})");
  EXPECT_EQ(completion.sampling.max_tokens, std::nullopt);
  EXPECT_TRUE(completion.add_special_tokens);
}

TEST(ApiRequest, ReadsEachFormOfPrompt) {
  using Ids = std::vector<TokenId>;
  EXPECT_EQ(std::get<Ids>(parse_with(Api::kCompletions, R"("prompt":[1,2])").prompts.at(0)),
            (Ids{1, 2}));
  const auto prompts = parse_with(Api::kCompletions, R"("prompt":["a",[999]])").prompts;
  EXPECT_EQ(std::get<std::string>(prompts.at(0)), "a");
  EXPECT_EQ(std::get<Ids>(prompts.at(1)), Ids{999});
}

TEST(ApiRequest, MakesEachMessagesContentOneString) {
  const ApiRequest request = parse(Api::kChat, R"({"continue_final_message":true,"messages":[
      {"role":"user","name":"n","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
      {"role":"assistant"},{"role":"assistant","content":"c"}]})");
  const Chat& chat = std::get<Chat>(request.prompts.at(0));
  EXPECT_EQ(dump_json(*chat.messages),
            R"([{"role":"user","content":"a\nb","name":"n"},{"role":"assistant","content":""},)"
            R"({"role":"assistant","content":"c"}])");
  EXPECT_EQ(chat.content_bytes, 4);
  EXPECT_EQ(chat.echo_text, "c");
  EXPECT_FALSE(chat.add_generation_prompt);
}

TEST(ApiRequest, EchoWithLogprobsScoresThePrompt) {
  const ApiRequest request =
      parse_with(Api::kCompletions, R"("echo":true,"logprobs":2,"max_tokens":0)");
  EXPECT_EQ(request.sampling.prompt_logprobs, 2);
  EXPECT_EQ(request.reply.prompt_logprobs, std::nullopt);
}

TEST(ApiRequest, NamesTheFieldAtFault) {
  const Api text = Api::kCompletions;
  expect_refusal(text, R"("temperature":"hot")", "temperature", "must be a number, not a string");
  expect_refusal(text, R"("top_p":1e300)", "top_p", "must be within");
  expect_refusal(text, R"("max_tokens":1.5)", "max_tokens", "must be an integer, not 1.5");
  expect_refusal(text, R"("max_tokens":0)", "max_tokens", "must be at least 1, not 0");
  expect_refusal(text, R"("max_tokens":4294967297)", "max_tokens", "must be from 1 to 2147483647");
  expect_refusal(text, R"("logprobs":21)", "logprobs", "must be from 0 to 20, not 21");
  expect_refusal(text, R"("stream":1)", "stream", "must be true or false");
  expect_refusal(text, R"("seed":1e30)", "seed", "must be a 64-bit integer");
  expect_refusal(text, R"("stop":["a",1])", "stop[1]", "must be a string");
  expect_refusal(text, R"("logit_bias":{"7x":1})", "logit_bias", "has the key '7x'");
  expect_refusal(text, R"("prompt":[[1],[2,1000]])", "prompt[1][1]", "must be from 0 to 999");
  expect_refusal(text, R"("prompt":[])", "prompt", "must not be empty");
  expect_refusal(text, R"("prompt":null)", "prompt", "is required");
  expect_refusal(text, R"("prompt":["a","b"],"n":4096)", "n", "is 4096 for each of 2 prompts");
  expect_refusal(text, R"("stream_options":{})", "stream_options", "needs 'stream'");
  expect_refusal(text, R"("stream":true,"prompt_logprobs":0)", "prompt_logprobs", "is not");
  expect_refusal(Api::kChat, R"("top_logprobs":2)", "top_logprobs", "needs 'logprobs'");
  expect_refusal(Api::kChat, R"("messages":[1])", "messages[0]", "must be an object");
  expect_refusal(Api::kChat, R"("messages":[{"role":"user"}])", "messages[0].content", "is req");
  expect_refusal(Api::kChat, R"("continue_final_message":true,"add_generation_prompt":true)",
                 "continue_final_message", "needs");
}

TEST(ApiRequest, RefusesWhatIsMissingUnlessNothingIsAskedFor) {
  for (const auto& [field, value] :
       std::vector<std::pair<std::string, std::string>>{{"vllm_xargs", R"({"a":1})"},
                                                        {"best_of", "3"},
                                                        {"suffix", R"("end")"},
                                                        {"use_beam_search", "true"},
                                                        {"priority", "5"}}) {
    expect_refusal(Api::kChat, fmt::format(R"("{}":{})", field, value), field, "is not supported");
  }
  expect_refusal(Api::kChat, R"("messages":[{"role":"user","content":[{"type":"video_url"}]}])",
                 "messages[0].content[0]", "has the type 'video_url'");
  EXPECT_EQ(parse_with(Api::kChat, R"("tools":[],"best_of":1,"suffix":null,
                                      "response_format":{"type":"text"},"length_penalty":1.0)")
                .reply.ignored_fields,
            "");
}

TEST(ApiRequest, ListsUnknownFieldsSafely) {
  EXPECT_EQ(parse_with(Api::kChat, R"("stream":true,"stream_options":{"x":1},"user":"u","a\r\n":1)")
                .reply.ignored_fields,
            "stream_options.x, a%0D%0A");
  const std::string list = parse_with(Api::kChat, numbered_members(1000, "1")).reply.ignored_fields;
  EXPECT_LT(list.size(), 1024);
  EXPECT_TRUE(list.ends_with(", ..."));
}

TEST(JsonShape, BoundsTheHeapForHostileBodies) {
  constexpr int kCount = (1 << 15) + 1;  // just past a doubling
  const std::string object = "{" + numbered_members(513, "1") + "},";
  const std::string values[] = {
      "[" + repeat("1,", kCount) + "1]",
      "[" + repeat("[],", kCount) + "[]]",
      "[" + repeat("[1],", kCount) + "[]]",
      "[" + repeat("{},", kCount) + "{}]",
      "[" + repeat(R"("",)", kCount) + "1]",
      "[" + repeat(R"("0123456789abcdef",)", kCount) + "1]",
      "[" + repeat(R"({"":1},)", kCount) + "1]",
      "[" + repeat(R"({"role":"assistant"},)", kCount) + "1]",
      "[" + repeat(object, 20) + "1]",
      "[" + repeat(repeat("[", 50) + repeat("]", 50) + ",", 1000) + "1]",
      R"([{"role":"user","content":[)" + repeat(R"("abc",)", kCount) + R"(""]}])",
      '"' + repeat("a", 15 * kCount) + '"',
      '"' + repeat("a", 15 * kCount),
      repeat("9", 15 * kCount),
      repeat("\n", 15 * kCount) + "?",
      "[" + repeat("true,", kCount) + "?",
  };
  for (const std::string& value : values) {
    for (const std::string_view field : {"prompt", "messages", "stop"}) {
      // Members that follow a large one make the object grow, which copies it.
      const std::string body = fmt::format(R"({{"{}":{},"a":1,"b":1}})", field, value);
      const std::string whole = field == "stop" ? R"({"prompt":"a",)" + body.substr(1) : body;
      const JsonShape shape = measure_json(whole);
      const int64_t peak = peak_heap_bytes([&] {
        try {
          parse(field == "messages" ? Api::kChat : Api::kCompletions, whole);
        } catch (const std::runtime_error&) {  // most are refused, after they are parsed
        }
      });
      EXPECT_GT(peak, 100 * kKiB);
      EXPECT_LE(peak, shape.tree_bytes() + shape.parser_bytes()) << whole.substr(0, 60);
    }
  }
}

TEST(JsonShape, AFileInBase64CostsTheParserNothing) {
  const std::string body = fmt::format(R"({{"url":"data:;base64,{}"}})", repeat("QUJD", 1 << 18));
  EXPECT_LT(measure_json(body).parser_bytes(), 10 * kKiB);
}

TEST(JsonShape, CountsKeysByObjectAndNotInsideStrings) {
  const std::string full = numbered_members(kMaxObjectKeys, R"({"a":"\":[{"})");
  EXPECT_EQ(measure_json("{" + full + "}").keys, 2 * kMaxObjectKeys);
  EXPECT_THAT(error_message([&] { measure_json("{" + full + R"(,"more":1})"); }),
              HasSubstr("more than 1024 keys"));
}

TEST(JsonText, WritesAnyBytesAndAnyFloatAsValidJson) {
  EXPECT_EQ(json_string("\"\\\n\x01é\xE2\x80\xA8"), R"("\"\\\n\u0001é\u2028")");
  EXPECT_EQ(json_string("\xF0\x9F!\xFF"), "\"\uFFFD!\uFFFD\"");
  std::string text;
  for (const float value : {-0.1F, 0.F, -1e-20F, -INFINITY, NAN}) {
    append_logprob(value, text);
    text += ' ';
  }
  EXPECT_EQ(text, "-0.1 0.0 -1e-20 -9999.0 -9999.0 ");
}

class LongReply final : public WrittenReply {
 public:
  explicit LongReply(std::string_view text) : WrittenReply({}, bytes_bound(0, 0)), text_(text) {}
  std::optional<http::ReplyHead> head() override { return http::ReplyHead{}; }

 private:
  std::optional<Writing> next_writing() override {
    end();
    return write_string(text_, text_, buffer());
  }

  std::string_view text_;
};

TEST(WrittenReply, SendsALongTextWithinItsCharge) {
  const std::string text = repeat("\x01😀é", 50000);
  std::string received;
  received.reserve(2 * kMiB);
  const int64_t peak = peak_heap_bytes([&] {
    LongReply reply(text);
    for (http::Flow next = http::Flow::kMore; next != http::Flow::kEnd;) {
      const http::Piece piece = reply.pull();
      received += piece.bytes;
      next = piece.next;
    }
  });
  EXPECT_LE(peak, WrittenReply::bytes_bound(0, 0));
  EXPECT_TRUE(parse_json(received, "the reply").get<std::string>() == text + text);
}

}  // namespace
}  // namespace plimsoll
