#include "image/source.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "support/error_message.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string read(const std::string& url, const MediaPolicy& policy = {}) {
  return read_image_url(url, policy, {}, {});
}

std::string refusal(const std::string& url, const MediaPolicy& policy = {}) {
  return error_message([&] { read(url, policy); });
}

TEST(Url, OnlyHttpIsRemote) {
  for (const char* url : {"http://a/b", "https://a", " HTTPS://a\n"})
    EXPECT_TRUE(is_remote_url(url));
  for (const char* url : {"", "data:,", "file:///a", "http", "httpx:"}) {
    EXPECT_FALSE(is_remote_url(url));
  }
}

TEST(Url, AnUnknownKindIsShownWithoutItsSecrets) {
  EXPECT_THAT(refusal("s3://key:secret@bucket/a"),
              AllOf(HasSubstr("\"s3:\""), Not(HasSubstr("secret"))));
  EXPECT_THAT(refusal("/9j/4AAQ\xff"), AllOf(HasSubstr("base64,"), HasSubstr("/9j/4AAQ%FF")));
  EXPECT_THAT(refusal(" "), HasSubstr("empty"));
}

TEST(DataUrl, TakesAnyMediaType) {
  for (const std::string start : {"data:image/png;base64,", "data:image;base64,", "data:;base64,",
                                  "DATA:text/plain;charset=utf-8;BASE64,", " data:base64 ,"}) {
    EXPECT_EQ(read(start + "Y2F0"), "cat") << start;
  }
}

TEST(DataUrl, TakesEverySpellingOfBase64) {
  for (const std::string text :
       {"+/+/+w==", "+/+/+w", "-_-_-w=", " +/\r\n+/+\tw = =\n", "%2B%2f+/+w%3D%3D"}) {
    EXPECT_EQ(read("data:;base64," + text), "\xfb\xff\xbf\xfb") << text;
  }
  EXPECT_EQ(read("data:;base64,Y2E="), "ca");
  EXPECT_EQ(read("data:;base64,"), "");
}

TEST(DataUrl, SaysWhatIsWrong) {
  EXPECT_THAT(refusal("data:;base64,b'Y2F0'"), HasSubstr("\"'\" at offset 1"));
  EXPECT_THAT(refusal("data:;base64,Y2E=Y2E="), HasSubstr("after its padding"));
  EXPECT_THAT(refusal("data:;base64,Y2F0Y"), HasSubstr("ends within a byte"));
  EXPECT_THAT(refusal("data:;base64,Y2%4"), HasSubstr("\"%\" at offset 2"));
  EXPECT_THAT(refusal("data:image/png,Y2F0"), HasSubstr("must begin like"));
  EXPECT_THAT(refusal("data:image/png;base64"), HasSubstr("must begin like"));
}

TEST(DataUrl, IsChargedOnceAndLimitedByItsDecodedSize) {
  std::string url = "data:;base64,";
  for (int group = 0; group < 10'000; ++group) url += "Y2F0\n";
  std::vector<int64_t> charges;
  const auto charge = [&](int64_t bytes) { charges.push_back(bytes); };
  const std::string file = read_image_url(url, {.max_file_bytes = 30'000}, charge, {});
  EXPECT_EQ(file.size(), 30'000);
  EXPECT_TRUE(file.ends_with("catcat"));
  EXPECT_THAT(charges, ElementsAre(file.capacity()));
  EXPECT_THAT(refusal(url, {.max_file_bytes = 29'999}), HasSubstr("--max-image-file-size"));
}

class FileUrl : public testing::Test {
 protected:
  FileUrl() {
    folder.write("media/pets/a cat.jpg", "cat");
    folder.write("media-private/secret", "secret");
  }

  std::string url(const std::string& name) const {
    return "file://" + (folder.path() / name).string();
  }
  void link(const char* name, const char* target) const {
    std::filesystem::create_symlink(target, folder.path() / name);
  }

  TempFolder folder;
  MediaPolicy policy{.allowed_local_path = folder.path() / "media"};
};

TEST_F(FileUrl, IsOffByDefault) {
  EXPECT_THAT(refusal(url("media/pets/a cat.jpg")), HasSubstr("--allowed-local-media-path"));
}

TEST_F(FileUrl, ReadsUnderTheFolder) {
  link("media/inner", "pets");
  for (const char* name : {"media/pets/a cat.jpg", "media/pets/a%20cat.jpg",
                           "media/inner/a cat.jpg", "media/pets/../pets/./a cat.jpg"}) {
    EXPECT_EQ(read(url(name), policy), "cat") << name;
  }
  const std::string path = folder.path() / "media/pets/a cat.jpg";
  EXPECT_EQ(read("file:" + path, policy), "cat");
  EXPECT_EQ(read("FILE://localhost" + path, policy), "cat");
  link("alias", "media");
  EXPECT_EQ(read("file://" + path, {.allowed_local_path = folder.path() / "alias/"}), "cat");
}

TEST_F(FileUrl, NeverLeavesTheFolder) {
  link("media/out", "../media-private");
  link("media/secret", "../media-private/secret");
  for (const char* name :
       {"media-private/secret", "media-private/missing", "media/out/secret", "media/secret",
        "media/../media-private/secret", "media/%2e%2e%2fmedia-private/secret",
        "media/out/../media-private/secret"}) {
    EXPECT_THAT(refusal(url(name), policy), HasSubstr("under --allowed-local-media-path")) << name;
  }
  // Links after a missing name are not resolved beforehand.
  for (const char* name : {"media/missing/../secret", "media/missing/../out/secret"}) {
    EXPECT_THROW(read(url(name), policy), Error) << name;
  }
}

TEST_F(FileUrl, SaysWhatIsWrong) {
  ASSERT_EQ(::mkfifo((folder.path() / "media/pipe").c_str(), 0600), 0);
  for (const char* name : {"media/pipe", "media/pets", "media"}) {
    EXPECT_THAT(refusal(url(name), policy), HasSubstr("not a regular file")) << name;
  }
  EXPECT_THAT(refusal(url("media/dog.jpg"), policy), HasSubstr("No such file"));
  EXPECT_THAT(refusal(url("media/pets/a cat.jpg%00.png"), policy), HasSubstr("zero byte"));
  EXPECT_THAT(refusal("file://media/cat.jpg", policy), HasSubstr("absolute path"));
  policy.max_file_bytes = 2;
  EXPECT_THAT(refusal(url("media/pets/a cat.jpg"), policy),
              HasSubstr("has 3 B, and the limit is 2 B"));
}

}  // namespace
}  // namespace plimsoll
