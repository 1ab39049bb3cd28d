// plimsoll._native. python/plimsoll/_native.pyi describes it.

#include <chrono>

#include "base/byte_size.h"
#include "base/json.h"
#include "base/log.h"
#include "base/saved_text.h"
#include "checkpoint/gguf/text_files.h"
#include "engine/reasoning.h"
#include "engine/reports.h"
#include "memory/host_memory.h"
#include "python/conversions.h"
#include "python/hosted_engine.h"
#include "python/settings.h"
#include "text/chat/template_files.h"

namespace plimsoll {
namespace {

using namespace nb::literals;

// Before 3.14, Python ends a daemon thread that asks for the GIL during exit by unwinding its
// stack, which aborts the process on passing a destructor. Such a thread is parked instead.
class GilRelease {
 public:
  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) ::pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};
using WithoutGil = nb::call_guard<GilRelease>;

template <typename Call>
auto without_gil(Call&& call) {
  const GilRelease release;
  return call();
}

template <typename Call>
auto with_engine(const HostedEngine& hosted, Call&& call) {
  const GilRelease release;
  return hosted.use([&](Engine& engine, Runtime&) { return call(engine); });
}

void raise_in_python(const char* kind, const char* message) {
  const nb::object error =
      nb::module_::import_("plimsoll._engine_errors").attr("make")(kind, text_to_python(message));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const ClosedError& error) {
    raise_in_python("ClosedError", error.what());
  } catch (const Error& error) {
    raise_in_python(error_class_name(error), error.what());
  }
}

struct Pending {
  std::shared_future<void> future;

  bool wait(double seconds) const {
    const auto status = future.wait_for(std::chrono::duration<double>(seconds));
    if (status != std::future_status::ready) return false;
    future.get();
    return true;
  }
};

// `chat_json` holds the fields of a _backend.Chat.
template <typename Render>
std::vector<TextSpan> render_with(std::string_view chat_json, Render&& render) {
  const Json chat = parse_json(chat_json, "the chat");
  const auto unless_null = [&](const char* key) {
    return chat.at(key).is_null() ? nullptr : &chat.at(key);
  };
  return render(chat.at("messages"),
                {.add_generation_prompt = chat.at("add_generation_prompt") == true,
                 .continue_final_message = chat.at("continue_final_message") == true,
                 .tools = unless_null("tools"),
                 .variables = unless_null("variables")});
}

nb::str join(std::span<const TextSpan> spans) {
  std::string text;
  for (const TextSpan& span : spans) text += span.text;
  return text_to_python(text);
}

nb::tuple encode(const HostedEngine& hosted, nb::handle text, bool add_special_tokens) {
  const std::string_view bytes = text_from_python(text);
  int64_t dropped_characters = 0;
  const std::vector<TokenId> tokens = with_engine(hosted, [&](Engine& engine) {
    const Reservation charge = engine.charge_request(
        Tokenizer::encoding_bytes_bound(std::ssize(bytes)), "tokenizing the prompt");
    return engine.tokenizer().encode(bytes, add_special_tokens, &dropped_characters);
  });
  return nb::make_tuple(tokens, dropped_characters);
}

nb::tuple encode_chat(const HostedEngine& hosted, std::string_view chat_json,
                      const ChatTemplate* replacement, bool trust_special_tokens,
                      bool add_special_tokens) {
  std::vector<TextSpan> spans;
  int64_t dropped_characters = 0;
  const std::vector<TokenId> tokens = with_engine(hosted, [&](Engine& engine) {
    spans = render_with(chat_json, [&](const Json& messages, const ChatRenderOptions& options) {
      return engine.render_chat(messages, options, replacement);
    });
    for (TextSpan& span : spans) span.from_caller &= !trust_special_tokens;
    const Reservation charge = engine.charge_request(
        Tokenizer::encoding_bytes_bound(text_bytes(spans)), "tokenizing the chat");
    return engine.tokenizer().encode(spans, add_special_tokens, &dropped_characters);
  });
  return nb::make_tuple(join(spans), tokens, dropped_characters);
}

std::string_view reasoning_format(const HostedEngine& hosted,
                                  const std::optional<std::string>& replacement) {
  return with_engine(hosted, [&](Engine& engine) {
    if (replacement) return name_of(detect_formats(*replacement).reasoning);
    const ChatTemplate* const own = engine.chat_template();
    return name_of(own != nullptr ? detect_formats(own->source()).reasoning
                                  : ReasoningFormat::kNone);
  });
}

nb::object submit(Channel& channel, const HostedEngine& hosted, int64_t key, nb::handle request,
                  std::string_view reasoning_name) {
  Request converted = request_from(request);
  const bool is_chat = nb::cast<bool>(request.attr("is_chat"));
  const ReasoningFormat reasoning = reasoning_format_named(reasoning_name);
  with_engine(hosted, [&](Engine& engine) {
    mark_reasoning(converted, reasoning, is_chat, engine.tokenizer());
  });
  // The text comes unparsed, so the caller needs the marks to find where the format begins.
  if (converted.reasoning) {
    converted.kept_markers = {converted.reasoning->start, converted.reasoning->end};
  }
  const Generation& generation =
      *without_gil([&] { return &channel.submit(hosted, key, std::move(converted)); });
  if (generation.images().empty()) return nb::none();
  return nb::make_tuple(generation.prompt(), describe_scaling(generation.images()));
}

// `earlier_bytes` is what the request's images before this one hold. `read` gives a file or a URL,
// and is called once there is room for `least_bytes`.
OpenImage open_image(const HostedEngine& hosted, nb::handle read, int64_t least_bytes,
                     int64_t earlier_bytes) {
  OpenImage image;
  const auto charge = [&](const Engine& engine, int64_t bytes) {
    engine.check_could_be_charged(earlier_bytes + bytes,
                                  earlier_bytes > 0 ? "its file and those before it" : "its file");
    engine.grow_request_charge(image.charge, bytes, "an image's file");
  };
  with_engine(hosted, [&](Engine& engine) {
    image.charge = engine.charge_request(0, "an image's file");
    charge(engine, least_bytes);
  });
  const nb::object source = read();
  if (nb::isinstance<nb::bytes>(source)) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    const std::string_view view(bytes.c_str(), bytes.size());
    image.file = with_engine(hosted, [&](Engine& engine) {
      charge(engine, std::ssize(view));
      return open_image_file(std::string(view));
    });
    return image;
  }
  const std::string_view url = text_from_python(source);
  image.file = with_engine(hosted, [&](Engine& engine) {
    return open_image_file(read_image_url(
        url, engine.image_sources(), [&](int64_t bytes) { charge(engine, bytes); },
        [&] { return hosted.is_closed(); }));
  });
  return image;
}

std::string memory(const HostedEngine& hosted) {
  const GilRelease release;
  return hosted.use([](Engine& engine, Runtime& runtime) { return memory_json(runtime, engine); });
}

// A method that gives a copy of what the engine's own returns.
template <auto kMethod, typename... Args>
auto forward(const HostedEngine& hosted, Args... args) {
  return with_engine(hosted, [&](Engine& engine) { return (engine.*kMethod)(args...); });
}

template <auto kMethod, typename... Args>
Pending start(const HostedEngine& hosted, Args... args) {
  return {forward<kMethod>(hosted, args...)};
}

void bind_engine(nb::module_& module) {
  using Self = const HostedEngine&;
  nb::enum_<Unfinished>(module, "Unfinished")
      .value("abort", Unfinished::kAbort)
      .value("wait", Unfinished::kWait)
      .value("keep", Unfinished::kKeep);
  nb::class_<OpenImage>(module, "OpenImage").def("__len__", [](const OpenImage& self) {
    return self.charge.bytes();
  });
  nb::class_<Pending>(module, "Pending").def("wait", &Pending::wait, WithoutGil());
  nb::class_<HostedEngine>(module, "Engine")
      .def("__init__",
           [](HostedEngine* self, const nb::dict& settings) {
             new (self) HostedEngine(runtime_options_from(settings), engine_options_from(settings));
           })
      .def("loading", [](Self self) { return Pending{self.loading()}; })
      .def("close", &HostedEngine::close, WithoutGil())
      .def("is_closed", &HostedEngine::is_closed)
      .def("encode", &encode)
      .def("encode_chat", &encode_chat, "chat_json"_a, "replacement"_a.none(),
           "trust_special_tokens"_a, "add_special_tokens"_a)
      .def("reasoning_format", &reasoning_format, "chat_template"_a.none())
      .def("check_images",
           [](Self self, size_t count) {
             with_engine(self, [&](Engine& engine) { engine.check_images(count, ""); });
           })
      .def("open_image", &open_image)
      .def("token_text",
           [](Self self, TokenId token) {
             return text_to_python(self.use([&](Engine& engine, Runtime&) {
               return std::string(engine.tokenizer().token_bytes(token));
             }));
           })
      .def("model_folder", [](Self self) { return forward<&Engine::model_folder>(self).string(); })
      .def("model_info_json", [](Self self) { return with_engine(self, model_info_json); })
      .def("memory_json", &memory)
      .def("state", [](Self self) { return engine_state_name(forward<&Engine::state>(self)); })
      .def("health_problem", &forward<&Engine::health_problem>)
      .def("sleep", &start<&Engine::sleep, Unfinished>)
      .def("pause", &start<&Engine::pause, Unfinished>)
      .def("wake_up", &start<&Engine::wake_up>)
      .def("reset_mm_cache", &forward<&Engine::reset_mm_cache>)
      .def("reset_prefix_cache", &start<&Engine::reset_prefix_cache>);
}

void bind_channel(nb::module_& module) {
  nb::class_<Channel>(module, "Channel")
      .def(nb::init<>())
      .def("fileno", &Channel::descriptor)
      .def("submit", &submit)
      .def("take",
           [](Channel& self) {
             nb::list news;
             for (const auto& [key, output] : self.take()) news.append(to_python(key, output));
             return news;
           })
      .def("cancel", &Channel::cancel)
      .def("close", &Channel::close);
}

void bind_text(nb::module_& module) {
  module.def("gguf_tokenizer_config", [](const std::string& path) {
    return gguf::TextFiles::read(path).tokenizer_config.text();
  });
  module.def("named_chat_templates", [](const std::string& folder) {
    nb::dict texts;
    for (const auto& [name, source] : read_template_files(folder).templates) {
      texts[text_to_python(name)] = text_to_python(without_byte_order_mark(source.text));
    }
    return texts;
  });
  using Self = const Tokenizer&;
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def_static(
          "load", [](const std::string& path) { return Tokenizer::load(path); }, WithoutGil())
      .def("encode",
           [](Self self, nb::handle text, bool add_special_tokens) {
             const std::string_view bytes = text_from_python(text);
             return without_gil([&] { return self.encode(bytes, add_special_tokens); });
           })
      .def("decode",
           [](Self self, const std::vector<TokenId>& tokens, bool skip_special_tokens) {
             return text_to_python(self.decode(tokens, skip_special_tokens));
           })
      .def("token_spelling", &Tokenizer::token_spelling)
      .def("find_token", &Tokenizer::find_token)
      .def("is_special", &Tokenizer::is_special)
      .def("size", &Tokenizer::size);
  nb::class_<ChatTemplate>(module, "ChatTemplate")
      .def_static(
          "load",
          [](const std::string& folder, const std::optional<std::string>& source,
             const std::optional<std::string>& default_variables) {
            return ChatTemplate::load(folder, source, default_variables);
          },
          "folder"_a, "source"_a.none(), "default_variables"_a.none())
      .def("render", [](const ChatTemplate& self, std::string_view chat_json) {
        return join(without_gil([&] {
          return render_with(chat_json,
                             [&](const Json& messages, const ChatRenderOptions& options) {
                               return self.render(messages, options);
                             });
        }));
      });
}

}  // namespace
}  // namespace plimsoll

NB_MODULE(_native, module) {
  using namespace plimsoll;
  nb::set_leak_warnings(false);  // a daemon thread's objects are never freed
  nb::register_exception_translator(&translate);
  module.attr("version") = PLIMSOLL_VERSION;
  module.def("parse_byte_size", &parse_byte_size);
  module.def("configure_heap", &configure_heap);
  module.def("log_info", [](std::string_view message) { log_info("{}", message); });
  module.def("log_warning", [](std::string_view message) { log_warning("{}", message); });
  module.def("log_error", [](std::string_view message) { log_error("{}", message); });
  bind_vllm_options(module);
  bind_engine(module);
  bind_channel(module);
  bind_text(module);
}
