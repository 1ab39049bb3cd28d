// Answers each JSON request on standard input with one line of JSON, for the Python tests.

#include <iostream>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/tokenizer.h"
#include "tokenizer/probe/heap_meter.h"

namespace plimsoll {
namespace {

Json load(const std::string& path, std::optional<Tokenizer>& tokenizer) {
  tokenizer.reset();
  const HeapMeter meter;
  tokenizer = Tokenizer::load(path);
  const int64_t held_bytes = meter.held_bytes();
  const int64_t peak_bytes = meter.peak_bytes();
  return {{"size", tokenizer->size()},
          {"held_bytes", held_bytes},
          {"peak_bytes", peak_bytes},
          {"resident_bound", Tokenizer::resident_bytes_bound(tokenizer->size())},
          {"loading_bound", Tokenizer::loading_bytes_bound(tokenizer->size())}};
}

Json measure(const Tokenizer& tokenizer, const std::string& text) {
  const TextSpan spans[] = {{text, true}};
  const HeapMeter meter;
  tokenizer.encode(spans, true);
  const int64_t peak_bytes = meter.peak_bytes();
  return {{"peak_bytes", peak_bytes},
          {"bound", Tokenizer::encoding_bytes_bound(static_cast<int64_t>(text.size()))}};
}

Json answer(const Json& request, std::optional<Tokenizer>& tokenizer) {
  if (request.contains("load")) return load(request["load"], tokenizer);
  if (!tokenizer) fail_input("no tokenizer is loaded");
  if (request.contains("measure")) return measure(*tokenizer, request["measure"]);
  const bool special = request.at("special");
  if (request.contains("decode")) {
    // Json::dump throws on text that is not UTF-8, so every reply checks that too.
    return tokenizer->decode(request["decode"].get<std::vector<TokenId>>(), !special);
  }
  if (request.contains("encode")) {
    return tokenizer->encode(request["encode"].get<std::string>(), special);
  }
  std::vector<TextSpan> spans;
  for (const Json& span : request.at("spans")) spans.push_back({span[0], span[1]});
  return tokenizer->encode(spans, special);
}

}  // namespace
}  // namespace plimsoll

int main() {
  std::ios::sync_with_stdio(false);
  std::optional<plimsoll::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    plimsoll::Json reply;
    try {
      reply = plimsoll::answer(plimsoll::parse_json(line, "the request"), tokenizer);
    } catch (const plimsoll::Error& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << reply.dump() << '\n';
  }
}
