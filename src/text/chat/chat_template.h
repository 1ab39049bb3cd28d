#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "text/text_span.h"

namespace plimsoll {

struct ChatRenderOptions {
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  const Json* tools = nullptr;
  const Json* variables = nullptr;  // an object of extra template variables
  // Rendering fails with kDoesNotFit rather than hold more heap memory than this, its copy of the
  // inputs and its result included. Allow 8 bytes for each byte of the inputs as JSON text, 512 for
  // each JSON value in them, and 256 KiB besides.
  int64_t max_memory_bytes = int64_t{64} << 20;
};

// A model's Jinja chat template. Immutable, so any thread may use it.
class ChatTemplate {
 public:
  // Reads chat_template.jinja, or else the template in tokenizer_config.json or
  // chat_template.json. Nothing if the model has none. `override_source` replaces the template
  // but keeps the model's bos_token and its like. `default_variables`, the text of a JSON object,
  // lies under the variables of each call.
  static std::optional<ChatTemplate> load(const std::filesystem::path& model_folder,
                                          const std::optional<std::string>& override_source = {},
                                          const std::optional<std::string>& default_variables = {});

  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  // `messages` is an array of objects. A failure, raise_exception() included, is kInvalidInput.
  // Strings in the inputs stay the caller's, but for a message's role if it is a standard one.
  std::vector<TextSpan> render(const Json& messages, const ChatRenderOptions& options) const;

  // Another template with the same special tokens and default variables. It reads no file.
  ChatTemplate with_source(const std::string& source) const;

  // The Jinja text that renders a chat with tools.
  const std::string& source() const;

 private:
  struct Parts;
  explicit ChatTemplate(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace plimsoll
