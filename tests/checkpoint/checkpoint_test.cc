#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "checkpoint/config.h"
#include "checkpoint/generation_defaults.h"
#include "checkpoint/model_source.h"
#include "checkpoint/safetensors.h"
#include "support/error_message.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Config, ReadsTypedFields) {
  const Config config = Config::parse(
      R"({"a": 4096.0, "b": null, "c": 7, "d": ["x", "y"], "e": {"f": true}})", "config.json");
  EXPECT_EQ(config.get_count("a"), 4096);
  EXPECT_EQ(config.get_count_or("b", 5), 5);
  EXPECT_EQ(config.get<double>("c"), 7.0);
  EXPECT_THAT(config.get<std::vector<int64_t>>("c"), ElementsAre(7));
  EXPECT_THAT(config.get<std::vector<std::string>>("d"), ElementsAre("x", "y"));
  EXPECT_TRUE(config.section("e")->get<bool>("f"));
  EXPECT_THAT(config.keys(), ElementsAre("a", "c", "d", "e"));
}

TEST(Config, TakesWhatPythonAndWindowsWrite) {
  const Config config = Config::parse(
      "\xef\xbb\xbf{\r\n\"a\": [-Infinity, Infinity],\r\n\"b\": NaN, \"c\": \"\\\"NaN\"}\r\n", "f");
  EXPECT_EQ(config.get<std::string>("c"), "\"NaN");
  EXPECT_EQ(error_message([&] { config.get_or<double>("b", 1); }),
            "f: b must be a finite number, not \"NaN\"");
}

TEST(Config, ErrorsNameTheFileAndTheField) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"s": {}})", "f: s.n is missing"},
      {R"({"s": {"n": "8"}})", "f: s.n must be a whole number, not \"8\""},
      {R"({"s": {"n": 1.5}})", "must be a whole number"},
      {R"({"s": {"n": 18446744073709551615}})", "must be a whole number"},
      {R"({"s": {"n": 0}})", "must be from 1 to 16777216, not 0"},
      {R"({"s": 3})", "f: s must be an object, not 3"},
      {"[]", "f must be a JSON object"},
      {"", "f is not valid JSON"},
      {"\xff\xfe{", "UTF-16"},
      {std::string(100000, '['), "levels deep"}};
  for (const auto& row : cases) {
    EXPECT_THAT(error_message([&] { Config::parse(row.first, "f").section("s")->get_count("n"); }),
                HasSubstr(row.second));
  }
}

GenerationDefaults read_defaults(const std::filesystem::path& folder) {
  return GenerationDefaults::read(Config::read(folder / "config.json"), folder, folder, {});
}

TEST(GenerationDefaults, JoinsEveryFile) {
  const TempFolder folder;
  folder.write("config.json", R"({"eos_token_id": 2})");
  EXPECT_THAT(read_defaults(folder.path()).end_tokens, ElementsAre(2));

  folder.write("generation_config.json", R"({"eos_token_id": [9, 2], "top_k": 0, "top_p": 0.5})");
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "</s>"}})");
  const GenerationDefaults defaults = read_defaults(folder.path());
  EXPECT_THAT(defaults.end_tokens, ElementsAre(9, 2));
  EXPECT_EQ(defaults.named_tokens.at("eos_token"), "</s>");
  EXPECT_EQ(defaults.top_p, 0.5F);
  EXPECT_FALSE(defaults.top_k || defaults.temperature);

  folder.write("generation_config.json", R"({"top_p": 90})");
  EXPECT_THAT(error_message([&] { read_defaults(folder.path()); }),
              HasSubstr("generation_config.json: top_p must be from 0 to 1, not 90"));
}

TEST(ModelSource, OpensAFolderAndExplainsOtherPaths) {
  const TempFolder folder;
  const auto error_for = [&](const char* name) {
    return error_message([&] { ModelSource::open(folder.path() / name); });
  };
  folder.write("model/config.json", "{}");
  EXPECT_EQ(ModelSource::open(folder.path() / "model")->folder(), folder.path() / "model");
  EXPECT_THAT(error_for(""), HasSubstr("has no config.json"));
  EXPECT_THAT(error_for("modle"), HasSubstr("there is no folder"));
  EXPECT_THAT(error_for("model/config.json"), HasSubstr("give the model's folder"));
  EXPECT_THAT(error_for("model.gguf"), HasSubstr("there is no GGUF file"));
}

template <typename Value>
std::string bytes_of(const std::vector<Value>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

std::string file_of(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::string entry(const std::string& name, const char* dtype, const std::string& shape,
                  int64_t start, int64_t end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, dtype,
                     shape, start, end);
}

std::string one_tensor(const char* name, const char* dtype, size_t count, const std::string& data) {
  return file_of("{" + entry(name, dtype, std::to_string(count), 0, std::ssize(data)) + "}", data);
}

std::string opening_error(const TempFolder& folder) {
  return error_message([&] { const Safetensors opened(folder.path()); });
}

TEST(Safetensors, ConvertsEveryHalfValue) {
  std::vector<uint16_t> halves(65536);
  std::iota(halves.begin(), halves.end(), 0);
  const TempFolder folder;
  folder.write("model.safetensors", one_tensor("w", "F16", halves.size(), bytes_of(halves)));
  const Safetensors file(folder.path());
  std::vector<Bf16> values(halves.size() - 1);
  file.read_bf16(*file.find("w"), 1, values);
  for (int half = 1; half < 65536; ++half) {
    const int exponent = (half >> 10) & 31;
    const int fraction = half & 1023;
    if (exponent == 31 && fraction != 0) {
      ASSERT_TRUE(std::isnan(to_float(values[half - 1]))) << half;
      continue;
    }
    float expected =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) expected = INFINITY;
    ASSERT_EQ(values[half - 1].bits, to_bf16(half >= 32768 ? -expected : expected).bits) << half;
  }
}

class ShardedModel : public testing::Test {
 protected:
  ShardedModel() {
    std::vector<float> ramp(20000);
    std::iota(ramp.begin(), ramp.end(), 0.0F);
    folder.write("a.safetensors", one_tensor("ramp", "F32", ramp.size(), bytes_of(ramp)));
    folder.write("b.safetensors", one_tensor("bits", "BF16", 3, bytes_of<uint16_t>({7, 8, 9})));
    folder.write("c.safetensors", one_tensor("ids", "I32", 1, "1234"));
    folder.write("model.safetensors", "a stray file");
    folder.write("model.safetensors.index.json", R"({"weight_map": {"ramp": "a.safetensors",
                                          "bits": "b.safetensors", "ids": "c.safetensors"}})");
  }

  TempFolder folder;
};

TEST_F(ShardedModel, ReadsAnySliceFromTheIndexedShards) {
  const Safetensors files(folder.path());
  EXPECT_EQ(files.tensors().size(), 3U);
  EXPECT_EQ(files.find("absent"), nullptr);
  EXPECT_EQ(files.path_of(*files.find("bits")), folder.path() / "b.safetensors");

  std::vector<Bf16> values(19001);
  files.read_bf16(*files.find("ramp"), 999, values);
  for (size_t at = 0; at < values.size(); ++at) {
    ASSERT_EQ(values[at].bits, to_bf16(static_cast<float>(999 + at)).bits) << at;
  }
  values.resize(2);
  files.read_bf16(*files.find("bits"), 1, values);
  EXPECT_EQ(bytes_of(values), bytes_of<uint16_t>({8, 9}));
}

TEST_F(ShardedModel, RefusesReadsThatItCannotServe) {
  const Safetensors files(folder.path());
  std::vector<Bf16> values(2);
  const auto error_for = [&](const char* name, int first) {
    return error_message([&] { files.read_bf16(*files.find(name), first, values); });
  };
  EXPECT_THAT(error_for("bits", 2), HasSubstr("bits has 3 elements"));
  EXPECT_THAT(error_for("ids", 0), HasSubstr("ids is stored as I32"));
  folder.write("b.safetensors", "");
  EXPECT_THAT(error_for("bits", 0), HasSubstr("b.safetensors was cut to 0 bytes"));
}

TEST_F(ShardedModel, NamesTheShardAtFault) {
  folder.write("b.safetensors", one_tensor("other", "U8", 1, "x"));
  EXPECT_THAT(opening_error(folder), HasSubstr("b.safetensors lacks the tensor bits"));
  std::filesystem::remove(folder.path() / "c.safetensors");
  EXPECT_THAT(opening_error(folder), HasSubstr("c.safetensors is missing"));
  for (const std::string shard : {"../a", "/a", "x/../../a", "", "a\\u0000"}) {
    folder.write("model.safetensors.index.json", R"({"weight_map": {"w": ")" + shard + "\"}}");
    EXPECT_THAT(opening_error(folder), HasSubstr("weight_map.w names")) << shard;
  }
}

TEST_F(ShardedModel, GivesWayToOneFileIfNoShardIsThere) {
  for (const char* const name : {"a.safetensors", "b.safetensors", "c.safetensors"}) {
    std::filesystem::remove(folder.path() / name);
  }
  folder.write("model.safetensors", one_tensor("whole", "U8", 1, "x"));
  EXPECT_NE(Safetensors(folder.path()).find("whole"), nullptr);
}

TEST(Safetensors, RefusesDamagedFiles) {
  const std::string good = one_tensor("w", "BF16", 2, "1234");
  const auto with = [](const std::string& entries) { return file_of("{" + entries + "}", "1234"); };
  const std::pair<std::string, std::string> cases[] = {
      {"", "is truncated: it has 0 bytes"},
      {good.substr(0, 20), "is truncated: it has 20 bytes"},
      {good.substr(0, good.size() - 1),
       fmt::format("it has {} bytes, but needs {}", good.size() - 1, good.size())},
      {good + "x", "but its tensors end at"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"<!DOCTYPE html>", "is not a safetensors file"},
      {file_of("{\"w\"", ""), "is not valid JSON"},
      {with(R"("w": 1)"), "w must be an object"},
      {with(entry("w", "Q4", "2", 0, 4)), "w.dtype is 'Q4'"},
      {with(entry("w", "BF16", "3", 0, 4)), "takes 6 bytes, but data_offsets spans 4"},
      {with(entry("w", "BF16", "-2,-1", 0, 4)), "impossible extent"},
      {with(entry("w", "U8", "4,4611686018427387905", 0, 4)), "impossible extent"},
      {with(entry("w", "U8", "4", 4, 0)), "w.data_offsets"},
      {with(entry("w", "U8", "4", INT64_MAX - 4, INT64_MAX)), "w.data_offsets"},
      {with(entry("v", "U8", "3", 0, 3) + "," + entry("w", "U8", "2", 2, 4)), "w starts at byte"}};
  for (const auto& [bytes, message] : cases) {
    const TempFolder folder;
    folder.write("model.safetensors", bytes);
    EXPECT_THAT(opening_error(folder), HasSubstr(message));
    EXPECT_THAT(opening_error(folder), HasSubstr("model.safetensors"));
  }
}

TEST(Safetensors, SaysWhatAFolderHoldsInstead) {
  const TempFolder folder;
  EXPECT_THAT(opening_error(folder), HasSubstr("download its weights"));
  folder.write("pytorch_model.bin", "");
  EXPECT_THAT(opening_error(folder), HasSubstr("pytorch_model.bin is in PyTorch's pickle format"));
  folder.write("q4.gguf", "");
  EXPECT_THAT(opening_error(folder), HasSubstr("q4.gguf is GGUF"));
  folder.write("model-1-of-2.safetensors", "");
  EXPECT_THAT(opening_error(folder), HasSubstr("restore the index"));
}

TEST(Safetensors, TakesAHundredThousandTensorsScalarsAndEmptyOnes) {
  constexpr int kCount = 100000;
  std::string header = R"({"__metadata__":{"format":"pt"},)" + entry("empty", "F32", "0,5", 0, 0);
  for (int at = 0; at < kCount; ++at) {
    header += "," + entry(fmt::format("experts.{}", at), "U8", "", at, at + 1);
  }
  const TempFolder folder;
  folder.write("model.safetensors", file_of(header + "}  ", std::string(kCount, 'x')));
  EXPECT_EQ(Safetensors(folder.path()).tensors().size(), kCount + 1U);
}

}  // namespace
}  // namespace plimsoll
