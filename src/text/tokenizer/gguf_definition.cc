// The tokenizer of a GGUF file. Its tables stream from the file, and its name stands for the rest.

#include <algorithm>
#include <cmath>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/gguf/text_files.h"
#include "text/tokenizer/definition.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

using gguf::kTokensKey;
using gguf::TokenKind;

constexpr std::string_view kMergesKey = "tokenizer.ggml.merges";
constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
constexpr std::string_view kSplitterKey = "tokenizer.ggml.pre";
constexpr std::string_view kRemedy =
    "\n  give the hub id or the folder of the original model with --tokenizer";

// Past these, loading would outgrow what is charged for it.
constexpr int64_t kMostFileBytesPerToken = 44;
constexpr int64_t kMostMergesPerToken = 4;
constexpr int64_t kSlackBytes = 256 * kKiB;

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// How a byte-level tokenizer cuts text into words.
struct Splitter {
  std::string_view name;
  std::string_view pattern;
  bool then_splits_as_gpt2 = false;
  bool composes = false;  // NFC
  bool takes_whole_words = false;
  bool adds_start = false;  // unless the file says
};

constexpr auto kSplitters = std::to_array<Splitter>({
    {.name = "llama-bpe", .pattern = kLlama3Words, .takes_whole_words = true, .adds_start = true},
    {.name = "llama3", .pattern = kLlama3Words, .takes_whole_words = true, .adds_start = true},
    {.name = "llama-v3", .pattern = kLlama3Words, .takes_whole_words = true, .adds_start = true},
    {.name = "smaug-bpe", .pattern = kLlama3Words},
    {.name = "tekken", .pattern = kTekkenWords, .takes_whole_words = true, .adds_start = true},
    {.name = "qwen2", .pattern = kQwen2Words, .composes = true},
    {.name = "deepseek-r1-qwen", .pattern = kQwen2Words, .composes = true},
    {.name = "qwen35", .pattern = kQwen35Words, .composes = true},
    {.name = "smollm", .pattern = R"(\p{N})", .then_splits_as_gpt2 = true},
    {.name = "gpt-2", .then_splits_as_gpt2 = true},
});

class Reader {
 public:
  explicit Reader(const std::filesystem::path& file) : header_(file) {}

  Definition read() {
    const std::string model = header_.find_text("tokenizer.ggml.model").value_or("none");
    if (model != "gpt2" && model != "llama") {
      fail_input("tokenizer.ggml.model is '{:.100}', but only gpt2 and llama can be read{}", model,
                 kRemedy);
    }
    read_tokens();
    if (model == "gpt2") {
      read_merges();
      set_byte_level_settings();
    } else {
      derive_merges();
      set_piece_settings();
    }
    return std::move(definition_);
  }

 private:
  void read_tokens() {
    const int64_t count = header_.count_of(kTokensKey);
    if (count == 0 || count > kMaxTokens) fail_input("{} lists {} tokens", kTokensKey, count);
    if (header_.bytes_of(kTokensKey) > kMostFileBytesPerToken * count + kSlackBytes) {
      fail_input("{} has far longer tokens than memory is planned for", kTokensKey);
    }
    kinds_.assign(count, static_cast<uint8_t>(TokenKind::kNormal));
    for_each_of_a_token(gguf::kTokenKindsKey, [&](int id, double kind) {
      kinds_[id] = kind >= 0 && kind <= UINT8_MAX ? static_cast<uint8_t>(kind) : 0;
    });
    header_.for_each_text(kTokensKey, [&](int id, std::string_view spelling) {
      // Converters name the embedding's spare rows.
      const bool is_padding =
          spelling.starts_with("[PAD") && spelling == fmt::format("[PAD{}]", id);
      if (is_padding || spelling.empty()) return;
      require_utf8(spelling, "a token");
      definition_.vocabulary.add(spelling, id);
      const bool is_special = is(id, TokenKind::kControl) || is(id, TokenKind::kUnknown);
      if (is_special || is(id, TokenKind::kUserDefined)) {
        definition_.added_tokens.push_back(
            {.content = std::string(spelling), .id = id, .special = is_special});
      }
    });
    definition_.vocabulary.build_index();
  }

  bool is(TokenId id, TokenKind kind) const { return kinds_[id] == static_cast<uint8_t>(kind); }

  void for_each_of_a_token(std::string_view key, const std::function<void(int, double)>& take) {
    if (header_.has(key) && header_.count_of(key) != std::ssize(kinds_)) {
      fail_input("{} lists {} values for {} tokens", key, header_.count_of(key), kinds_.size());
    }
    header_.for_each_number(key, take);
  }

  void reserve_merges(int64_t count) {
    if (count > kMostMergesPerToken * std::ssize(kinds_) + kSlackBytes / int64_t{sizeof(Merge)}) {
      fail_input("it has {} merges, far more than memory is planned for", count);
    }
    definition_.merges.reserve(count);
  }

  void read_merges() {
    if (!header_.has(kMergesKey)) fail_input("{} is missing{}", kMergesKey, kRemedy);
    reserve_merges(header_.count_of(kMergesKey));
    std::string joined;
    header_.for_each_text(kMergesKey, [&](int index, std::string_view line) {
      const size_t space = line.find(' ', 1);
      if (space == line.npos) fail_input("entry {} of {} is not a pair", index, kMergesKey);
      const auto id_of = [&](std::string_view spelling) {
        if (const std::optional<TokenId> id = definition_.vocabulary.find(spelling)) return *id;
        fail_input("entry {} of {} needs the token '{}', which it lacks", index, kMergesKey,
                   spelling);
      };
      joined.assign(line).erase(space, 1);
      definition_.merges.push_back(
          {id_of(line.substr(0, space)), id_of(line.substr(space + 1)), id_of(joined)});
    });
  }

  // Every way to cut a piece into two others.
  void for_each_cut(const std::function<void(const Merge&)>& take) const {
    const Vocabulary& vocabulary = definition_.vocabulary;
    for (TokenId id = 0; id < vocabulary.size(); ++id) {
      if (!is(id, TokenKind::kNormal)) continue;
      const std::string_view piece = vocabulary.spelling(id).value_or("");
      for (size_t cut = 1; cut < piece.size(); ++cut) {
        const std::optional<TokenId> left = vocabulary.find(piece.substr(0, cut));
        const std::optional<TokenId> right = left ? vocabulary.find(piece.substr(cut)) : left;
        if (left && right) take({*left, *right, id});
      }
    }
  }

  // SentencePiece lists no merges: it joins the neighbours that make the piece of the best score.
  void derive_merges() {
    if (!header_.has(kScoresKey)) fail_input("{} is missing{}", kScoresKey, kRemedy);
    std::vector<float> scores(kinds_.size());
    for_each_of_a_token(kScoresKey, [&](int id, double score) {
      if (std::isnan(score)) fail_input("entry {} of {} is NaN", id, kScoresKey);
      scores[id] = static_cast<float>(score);
    });
    int64_t count = 0;
    for_each_cut([&](const Merge&) { ++count; });
    reserve_merges(count);
    for_each_cut([&](const Merge& merge) { definition_.merges.push_back(merge); });
    std::ranges::sort(definition_.merges, {}, [&](const Merge& merge) {
      return std::tuple(-scores[merge.merged], merge.merged, merge.left, merge.right);
    });
  }

  // Ollama's converter writes "default" for what it does not know, and early files have nothing.
  std::string splitter_name() const {
    std::string name = header_.find_text(kSplitterKey).value_or("default");
    if (name != "default") return name;
    const std::optional<std::string> architecture = header_.find_text("general.architecture");
    const auto has = [&](std::string_view token) { return definition_.vocabulary.find(token); };
    if (architecture != "llama") return architecture == "qwen35" ? "qwen35" : "qwen2";
    if (has("<|begin_of_text|>")) return "llama-bpe";
    if (has("<repo_name>")) return "smollm";
    if (has("[INST]")) return "tekken";
    log_warning("{} does not say how text is cut into words, so that is done as for GPT-2{}",
                header_.file().path().string(), kRemedy);
    return "gpt-2";
  }

  void set_byte_level_settings() {
    const std::string name = splitter_name();
    const auto* const splitter = std::ranges::find(kSplitters, name, &Splitter::name);
    if (splitter == kSplitters.end()) {
      fail_input("{} is '{:.100}', which is not known{}", kSplitterKey, name, kRemedy);
    }
    Settings& settings = definition_.settings;
    settings = parse_settings(parse_json(
        fmt::format(R"({{"model": {{}}, "decoder": {{"type": "ByteLevel"}}, "pre_tokenizer":
                        {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": {}}}}})",
                    splitter->then_splits_as_gpt2),
        name));
    if (!splitter->pattern.empty()) {
      settings.pre_tokenizer.insert(
          settings.pre_tokenizer.begin(),
          Split{Pattern::regex(splitter->pattern), SplitBehavior::kIsolated});
    }
    if (splitter->composes) settings.normalizer.emplace_back(UnicodeForm{.composed = true});
    settings.bpe.ignore_merges = splitter->takes_whole_words;
    set_frame(splitter->adds_start);
  }

  void set_piece_settings() {
    const bool adds_space = header_.find_flag("tokenizer.ggml.add_space_prefix").value_or(true);
    Settings& settings = definition_.settings;
    settings = parse_settings(
        parse_json(fmt::format(R"({{"model": {{"byte_fallback": true, "fuse_unk": true}},
          "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", "split": false,
                             "add_prefix_space": {}}},
          "decoder": {{"type": "Sequence", "decoders": [
            {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}},
            {{"type": "ByteFallback"}}, {{"type": "Fuse"}},
            {{"type": "Strip", "content": " ", "start": {:d}, "stop": 0}}]}}}})",
                               adds_space, adds_space),
                   "SentencePiece"));
    for (const AddedToken& token : definition_.added_tokens) {
      if (is(token.id, TokenKind::kUnknown)) settings.bpe.unknown_token = token.content;
    }
    set_frame(true);
  }

  void set_frame(bool adds_start) {
    Frame& frame = definition_.settings.frame;
    const auto add = [&](std::string_view name, bool fallback, std::vector<TokenId>& side) {
      if (!header_.find_flag(fmt::format("tokenizer.ggml.add_{}_token", name)).value_or(fallback))
        return;
      const auto id = header_.find_count(fmt::format("tokenizer.ggml.{}_token_id", name));
      if (id) side.push_back(*id);
    };
    add("bos", adds_start, frame.before);
    add("eos", false, frame.after);
  }

  const gguf::Header header_;
  std::vector<uint8_t> kinds_;
  Definition definition_;
};

}  // namespace

Definition read_gguf_definition(const std::filesystem::path& model_path) {
  return Reader(gguf::Package::open(model_path).file).read();
}

}  // namespace plimsoll::tokenizing
