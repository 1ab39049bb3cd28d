#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "text/tokenizer/definition.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll::tokenizing {
namespace {

// Pre-tokenizers call one another, so their number is a depth of recursion.
constexpr size_t kMaxSteps = 32;

constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWordsOrSigns = R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// A JSON object that names its place in the file when a member is wrong. Null counts as missing.
class Node {
 public:
  Node(const Json& value, std::string path) : value_(value), path_(std::move(path)) {
    if (!value.is_object()) fail_input("{} is not an object", path_.empty() ? "it" : path_);
  }

  bool has(const std::string& key) const {
    const auto found = value_.find(key);
    return found != value_.end() && !found->is_null();
  }

  const Json& get(const std::string& key, bool (Json::*is_right)() const noexcept,
                  std::string_view expected) const {
    if (!has(key) || !(value_[key].*is_right)()) {
      fail_input("{} must be {}", path_of(key), expected);
    }
    return value_[key];
  }

  Node child(const std::string& key) const {
    return {get(key, &Json::is_object, "an object"), path_of(key)};
  }

  std::vector<Node> children(const std::string& key) const {
    std::vector<Node> nodes;
    for (const Json& item : get(key, &Json::is_array, "a list")) {
      nodes.emplace_back(item, fmt::format("{}[{}]", path_of(key), nodes.size()));
    }
    return nodes;
  }

  std::string text(const std::string& key) const { return get(key, &Json::is_string, "a string"); }

  std::string character(const std::string& key) const {
    std::string value = text(key);
    if (value.empty() || character_at(value, 0).bytes != value.size()) {
      fail_input("{} must be one character", path_of(key));
    }
    return value;
  }

  bool flag(const std::string& key, bool fallback) const {
    return has(key) ? get(key, &Json::is_boolean, "true or false").get<bool>() : fallback;
  }

  int to_count(const Json& value, const std::string& key) const {
    if (!value.is_number_integer() || value.get<uint64_t>() >= kMaxTokens) {
      fail_input("{} must hold a whole number from 0 to {}", path_of(key), kMaxTokens - 1);
    }
    return value.get<int>();
  }

  int count(const std::string& key) const {
    return to_count(get(key, &Json::is_number, "a number"), key);
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view where = "") const {
    fail_input("{} {} is not supported{}", path_of(key), dump_json(value_[key]), where);
  }

 private:
  std::string path_of(const std::string& key) const {
    return path_.empty() ? key : path_ + "." + key;
  }

  const Json& value_;
  std::string path_;
};

void flatten(const Node& node, const std::string& list_key, std::vector<Node>& steps) {
  if (node.text("type") != "Sequence") {
    steps.push_back(node);
    return;
  }
  for (const Node& child : node.children(list_key)) flatten(child, list_key, steps);
}

// The steps of one section, with its Sequences unrolled.
std::vector<Node> steps_of(const Node& root, const std::string& key, const std::string& list_key) {
  std::vector<Node> steps;
  if (root.has(key)) flatten(root.child(key), list_key, steps);
  if (steps.size() > kMaxSteps) {
    fail_input("{} has {} steps, and the limit is {}", key, steps.size(), kMaxSteps);
  }
  return steps;
}

Pattern parse_pattern(const Node& step) {
  const Node pattern = step.child("pattern");
  return pattern.has("Regex") ? Pattern::regex(pattern.text("Regex"))
                              : Pattern::literal(pattern.text("String"));
}

NormalizerStep parse_normalizer_step(const Node& step) {
  const std::string type = step.text("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return UnicodeForm{.composed = type.back() == 'C', .compatibility = type[2] == 'K'};
  }
  if (type == "Lowercase") return Lowercase{};
  if (type == "Strip") {
    return StripWhiteSpace{step.flag("strip_left", true), step.flag("strip_right", true)};
  }
  if (type == "Prepend") return Prepend{step.text("prepend")};
  if (type == "Replace") return Replace{parse_pattern(step), step.text("content")};
  step.refuse("type");
}

SplitBehavior parse_behavior(const Node& step) {
  const std::string name = step.text("behavior");
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  step.refuse("behavior");
}

PrependScheme parse_prepend_scheme(const Node& step) {
  if (!step.flag("add_prefix_space", true)) return PrependScheme::kNever;
  const std::string name = step.has("prepend_scheme") ? step.text("prepend_scheme") : "always";
  if (name == "always") return PrependScheme::kAlways;
  if (name == "first") return PrependScheme::kFirst;
  if (name == "never") return PrependScheme::kNever;
  step.refuse("prepend_scheme");
}

Split parse_split(const Node& step) {
  using enum SplitBehavior;
  const std::string type = step.text("type");
  if (type == "Split") {
    return {parse_pattern(step), parse_behavior(step), step.flag("invert", false)};
  }
  if (type == "Digits") {
    return {Pattern::regex(R"(\p{N})"),
            step.flag("individual_digits", false) ? kIsolated : kContiguous};
  }
  if (type == "Punctuation") {
    return {Pattern::regex(kPunctuation), step.has("behavior") ? parse_behavior(step) : kIsolated};
  }
  if (type == "Whitespace") return {Pattern::regex(kWordsOrSigns), kRemoved, true};
  if (type == "WhitespaceSplit") return {Pattern::regex(R"(\s)"), kRemoved};
  if (type == "CharDelimiterSplit")
    return {Pattern::literal(step.character("delimiter")), kRemoved};
  step.refuse("type");
}

PreTokenizer parse_pre_tokenizer(const Node& root) {
  PreTokenizer steps;
  // Each of these two holds a copy of the text, which the bound on memory allows for once.
  bool has_byte_level = false;
  bool has_metaspace = false;
  for (const Node& step : steps_of(root, "pre_tokenizer", "pretokenizers")) {
    const std::string type = step.text("type");
    if (type == "ByteLevel") {
      if (std::exchange(has_byte_level, true)) step.refuse("type", " twice");
      if (step.flag("add_prefix_space", true)) {
        steps.emplace_back(MarkSpaces{" ", PrependScheme::kAlways});
      }
      if (step.flag("use_regex", true)) {
        steps.emplace_back(Split{Pattern::regex(kByteLevelWords), SplitBehavior::kIsolated});
      }
      steps.emplace_back(SpellBytes{});
    } else if (type == "Metaspace") {
      if (std::exchange(has_metaspace, true)) step.refuse("type", " twice");
      const std::string marker = step.character("replacement");
      steps.emplace_back(MarkSpaces{marker, parse_prepend_scheme(step)});
      if (step.flag("split", true)) {
        steps.emplace_back(Split{Pattern::literal(marker), SplitBehavior::kMergedWithNext});
      }
    } else {
      steps.emplace_back(parse_split(step));
    }
  }
  return steps;
}

BpeOptions parse_model(const Node& model) {
  if (model.has("type") && model.text("type") != "BPE") model.refuse("type", "; only BPE is");
  if (model.has("dropout") &&
      model.get("dropout", &Json::is_number, "a number").get<double>() != 0) {
    model.refuse("dropout");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model.has(key) && !model.text(key).empty()) model.refuse(key);
  }
  BpeOptions options{.fuse_unknown = model.flag("fuse_unk", false),
                     .byte_fallback = model.flag("byte_fallback", false),
                     .ignore_merges = model.flag("ignore_merges", false)};
  if (model.has("unk_token")) options.unknown_token = model.text("unk_token");
  return options;
}

Frame parse_template(const Node& step) {
  Frame frame;
  int text_count = 0;
  for (const Node& piece : step.children("single")) {
    if (piece.has("Sequence")) {
      if (piece.child("Sequence").text("id") != "A") piece.refuse("Sequence");
      ++text_count;
      continue;
    }
    const Node token = step.child("special_tokens").child(piece.child("SpecialToken").text("id"));
    for (const Json& id : token.get("ids", &Json::is_array, "a list")) {
      (text_count == 0 ? frame.before : frame.after).push_back(token.to_count(id, "ids"));
    }
  }
  if (text_count != 1 || frame.before.size() + frame.after.size() > kMaxSteps) {
    step.refuse("single");
  }
  return frame;
}

TokenId parse_named_id(const Node& step, const std::string& key) {
  const Json& pair = step.get(key, &Json::is_array, "a token and its id");
  return step.to_count(pair.size() == 2 ? pair[1] : Json(), key);
}

Frame parse_post_processor(const Node& root) {
  std::optional<Frame> frame;
  for (const Node& step : steps_of(root, "post_processor", "processors")) {
    const std::string type = step.text("type");
    if (type == "ByteLevel") continue;  // it only trims offsets
    if (frame) step.refuse("type", " after another step that adds tokens");
    if (type == "TemplateProcessing") {
      frame = parse_template(step);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      frame = Frame{{parse_named_id(step, "cls")}, {parse_named_id(step, "sep")}};
    } else {
      step.refuse("type");
    }
  }
  return frame.value_or(Frame{});
}

// Streaming needs the decoders in this order: those that rewrite a token, the one that reads
// bytes, and those that work on the joined text.
DecoderSettings parse_decoder(const Node& root) {
  if (!root.has("decoder")) {  // tokens are then joined with spaces
    return {.rewrite = {Prepend{" "}}, .strip_character = " ", .strip_count = 1};
  }
  enum class Stage { kTokens, kAfterMetaspace, kBytes, kJoined, kStripped };
  Stage stage = Stage::kTokens;
  DecoderSettings decoder;
  for (const Node& step : steps_of(root, "decoder", "decoders")) {
    const auto advance = [&](Stage earliest, Stage latest, Stage next) {
      if (stage < earliest || stage > latest) step.refuse("type", " at this place in the sequence");
      stage = std::max(stage, next);
    };
    const std::string type = step.text("type");
    if (type == "Replace") {
      advance(Stage::kTokens, Stage::kTokens, Stage::kTokens);
      decoder.rewrite.emplace_back(Replace{parse_pattern(step), step.text("content")});
    } else if (type == "Metaspace") {
      advance(Stage::kTokens, Stage::kTokens, Stage::kAfterMetaspace);
      const Pattern marker = Pattern::literal(step.character("replacement"));
      if (parse_prepend_scheme(step) != PrependScheme::kNever) {
        decoder.rewrite_first.emplace(decoder.rewrite).emplace_back(Replace{marker, ""});
      }
      decoder.rewrite.emplace_back(Replace{marker, " "});
    } else if (type == "ByteFallback") {
      advance(Stage::kTokens, Stage::kAfterMetaspace, Stage::kBytes);
      decoder.byte_fallback = true;
    } else if (type == "ByteLevel") {
      advance(Stage::kTokens, Stage::kTokens, Stage::kJoined);
      decoder.byte_level = true;
    } else if (type == "Fuse") {
      stage = std::max(stage, Stage::kJoined);
    } else if (type == "Strip") {
      advance(Stage::kJoined, Stage::kJoined, Stage::kStripped);
      if (step.count("stop") != 0) step.refuse("stop");
      decoder.strip_character = step.character("content");
      decoder.strip_count = step.count("start");
    } else {
      step.refuse("type");
    }
  }
  return decoder;
}

}  // namespace

Settings parse_settings(const Json& document) {
  const Node root(document, "");
  Settings settings;
  settings.bpe = parse_model(root.child("model"));
  for (const Node& step : steps_of(root, "normalizer", "normalizers")) {
    settings.normalizer.push_back(parse_normalizer_step(step));
  }
  settings.pre_tokenizer = parse_pre_tokenizer(root);
  settings.frame = parse_post_processor(root);
  settings.decoder = parse_decoder(root);
  // The reader has taken every object out of this list, so what is left does not belong there.
  if (root.has("added_tokens")) root.children("added_tokens");
  // Training runs leave these behind, and `transformers` too switches them off unless asked.
  for (const char* key : {"truncation", "padding"}) {
    if (root.has(key)) log_warning("tokenizer.json asks for {}, which is not applied", key);
  }
  return settings;
}

AddedToken parse_added_token(const Json& entry) {
  const Node node(entry, "added_tokens[]");
  const bool special = node.flag("special", false);
  return {.content = node.text("content"),
          .id = node.count("id"),
          .special = special,
          .single_word = node.flag("single_word", false),
          .strips_left = node.flag("lstrip", false),
          .strips_right = node.flag("rstrip", false),
          .normalized = node.flag("normalized", !special)};
}

}  // namespace plimsoll::tokenizing
