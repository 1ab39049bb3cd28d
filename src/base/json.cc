#include "base/json.h"

#include "base/error.h"
#include "base/files.h"

namespace plimsoll {
namespace {

void check_depth(std::string_view text, std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (in_string) {
      if (letter == '\\') ++at;
      in_string = letter != '"';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMaxJsonDepth) {
      fail_input("{} nests more than {} levels deep at byte {}", source, kMaxJsonDepth, at);
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  check_depth(text, source);
  try {
    return Json::parse(text.data(), text.data() + text.size());
  } catch (const Json::exception& error) {
    constexpr size_t kLongestDetail = 300;  // the library quotes the last token, however long
    std::string_view detail = error.what();
    detail.remove_prefix(detail.find("] ") + 2);
    fail_input("{} is not valid JSON: {}", source, detail.substr(0, kLongestDetail));
  }
}

Json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace plimsoll
