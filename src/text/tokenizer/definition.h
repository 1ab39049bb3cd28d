#pragma once

#include <filesystem>
#include <vector>

#include "base/json_fwd.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe_model.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace plimsoll::tokenizing {

// What the post-processor puts around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// The small parts of tokenizer.json.
struct Settings {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  BpeOptions bpe;
  Frame frame;
  DecoderSettings decoder;
};

// All that tokenizer.json says.
struct Definition {
  Settings settings;
  Vocabulary vocabulary;
  std::vector<Merge> merges;
  std::vector<AddedToken> added_tokens;
};

// Streams the file, so neither its text nor a tree of its tables is ever in memory.
Definition read_definition(const std::filesystem::path& tokenizer_json);
Definition read_gguf_definition(const std::filesystem::path& model_path);

// `document` is the file without its vocabulary, merges and added tokens.
Settings parse_settings(const Json& document);
AddedToken parse_added_token(const Json& entry);

}  // namespace plimsoll::tokenizing
