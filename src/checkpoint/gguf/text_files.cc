#include "checkpoint/gguf/text_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/log.h"
#include "checkpoint/gguf/family_templates.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/package.h"

namespace plimsoll::gguf {
namespace {

// A file names one end token, but these families have several. They count if they are special.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"});

constexpr auto kNamedTokens = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
});

struct SamplingName {
  std::string_view ours;
  std::string_view ggufs;
  std::string_view ollamas;
};

constexpr auto kSamplingNames = std::to_array<SamplingName>({
    {"temperature", "general.sampling.temp", "temperature"},
    {"top_p", "general.sampling.top_p", "top_p"},
    {"top_k", "general.sampling.top_k", "top_k"},
    {"min_p", "general.sampling.min_p", "min_p"},
    {"repetition_penalty", "general.sampling.penalty_repeat", "repeat_penalty"},
});

std::string jinja_literal(std::string_view text) {
  std::string literal = "'";
  for (const char byte : text) {
    if (byte == '\r') {
      literal += "\\r";
      continue;
    }
    if (byte == '\\' || byte == '\'') literal += '\\';
    literal += byte;
  }
  return literal + "'";
}

// As in Ollama, it gives way to a chat's own.
std::string with_system_prompt(std::string_view source, std::string_view prompt) {
  return fmt::format(
      "{{%- if not messages or messages[0].role != 'system' %}}"
      "{{%- set messages = [{{'role': 'system', 'content': {}}}] + messages %}}"
      "{{%- endif %}}{}",
      jinja_literal(prompt), source);
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& model_path)
      : package_(Package::open(model_path)),
        header_(package_.file),
        parameters_(package_.parameters.value_or(Config::parse("{}", ""))),
        stops_(parameters_.get_or<std::vector<std::string>>("stop", {})) {
    find_tokens();
  }

  TextFiles read() {
    Config tokenizer = read_tokenizer_config();
    Config generation = read_generation_config();
    for (const std::string& layer : package_.unused_layers) unused_.push_back(layer + " layer");
    return {std::move(tokenizer), std::move(generation), built_in_template_, has_system_prompt_,
            std::move(unused_)};
  }

 private:
  // One pass finds every token that is asked about, by its id or by its spelling.
  void find_tokens() {
    std::set<std::string_view> wanted(kEndSpellings.begin(), kEndSpellings.end());
    wanted.insert(kFamilyMarks.begin(), kFamilyMarks.end());
    wanted.insert(stops_.begin(), stops_.end());
    for (const auto& [name, key] : kNamedTokens) {
      if (const std::optional<int> id = token_id(key)) spellings_[*id];
    }
    header_.for_each_text(kTokensKey, [&](int id, std::string_view spelling) {
      const bool is_wanted = wanted.contains(spelling);
      if (is_wanted) ids_.emplace(spelling, id);
      if (is_wanted || spellings_.contains(id)) spellings_[id] = spelling;
    });
    header_.for_each_number(kTokenKindsKey, [&](int id, double kind) {
      const bool is_added = kind == static_cast<int>(TokenKind::kControl) ||
                            kind == static_cast<int>(TokenKind::kUserDefined);
      if (!is_added && spellings_.contains(id)) ids_.erase(spellings_[id]);
    });
  }

  // Writers spell "none" as -1, signed or not.
  std::optional<int> token_id(std::string_view key) const {
    const double id = header_.find_number(key).value_or(-1);
    if (id < 0 || id >= static_cast<double>(header_.count_of(kTokensKey))) return std::nullopt;
    return static_cast<int>(id);
  }

  std::optional<std::string> choose_template() {
    if (auto own = header_.find_text("tokenizer.chat_template"); own && !own->empty()) return own;
    std::optional<FamilyTemplate> family =
        family_template(header_, [&](std::string_view mark) { return ids_.contains(mark); });
    if (!family) return std::nullopt;
    built_in_template_ = family->name;
    return std::move(family->source);
  }

  Config read_tokenizer_config() {
    Config config = Config::parse("{}", package_.file.string());
    for (const auto& [name, key] : kNamedTokens) {
      if (const auto id = token_id(key)) config = config.with_text(name, spellings_[*id]);
    }
    std::optional<std::string> source = choose_template();
    const std::string prompt = package_.system_prompt.value_or("");
    has_system_prompt_ = !prompt.empty() && source;
    if (!prompt.empty() && source) source = with_system_prompt(*source, prompt);
    if (!prompt.empty() && !source) unused_.emplace_back("system layer");
    return source ? config.with_text("chat_template", *source) : config;
  }

  std::set<int> end_tokens() {
    std::set<int> tokens;
    for (const std::string_view name : {"eos", "eot", "eom"}) {
      const auto id = token_id(fmt::format("tokenizer.ggml.{}_token_id", name));
      if (id) tokens.insert(*id);
    }
    header_.for_each_number("tokenizer.ggml.eos_token_ids", [&](int, double id) {
      if (id >= 0 && id < static_cast<double>(header_.count_of(kTokensKey))) {
        tokens.insert(static_cast<int>(id));
      }
    });
    const auto add = [&](std::string_view spelling) {
      const auto found = ids_.find(spelling);
      if (found != ids_.end()) tokens.insert(found->second);
      return found != ids_.end();
    };
    for (const std::string_view spelling : kEndSpellings) add(spelling);
    for (const std::string& stop : stops_) {
      if (!add(stop)) unused_.push_back(fmt::format("stop '{}'", stop));
    }
    return tokens;
  }

  Config read_generation_config() {
    std::string fields = fmt::format(R"("eos_token_id": [{}])", fmt::join(end_tokens(), ", "));
    for (const SamplingName& name : kSamplingNames) {
      std::optional<double> value = parameters_.find<double>(name.ollamas);
      if (!value) value = header_.find_number(name.ggufs);
      if (value) fields += fmt::format(R"(, "{}": {})", name.ours, *value);
    }
    for (const std::string& key : parameters_.keys()) {
      if (key != "stop" && std::ranges::count(kSamplingNames, key, &SamplingName::ollamas) == 0) {
        unused_.push_back(key);
      }
    }
    return Config::parse("{" + fields + "}", package_.file.string());
  }

  const Package package_;
  const Header header_;
  const Config parameters_;
  const std::vector<std::string> stops_;
  std::map<std::string, int, std::less<>> ids_;  // only of added tokens
  std::map<int, std::string> spellings_;
  std::vector<std::string> unused_;
  std::string_view built_in_template_;
  bool has_system_prompt_ = false;
};

}  // namespace

TextFiles TextFiles::read(const std::filesystem::path& model_path) {
  return Reader(model_path).read();
}

void TextFiles::log_notes(bool is_template_used) const {
  if (is_template_used && !built_in_template.empty()) {
    log_info("The file has no Jinja chat template, so the built-in one for {} is used.",
             built_in_template);
  }
  if (is_template_used && has_system_prompt) {
    log_info("A chat with no system message gets the one of Ollama's model.");
  }
  std::vector<std::string> unused = unused_parts;
  if (!is_template_used && has_system_prompt) unused.emplace_back("system layer");
  if (!unused.empty()) {
    log_info("These parts of Ollama's model are not used: {}.", fmt::join(unused, ", "));
  }
}

}  // namespace plimsoll::gguf
