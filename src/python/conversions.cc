#include "python/conversions.h"
#include "base/json.h"
#include "engine/image_settings.h"

namespace plimsoll {
namespace {

template <typename T>
void read_field(nb::handle params, const char* name, T& target) {
  target = nb::cast<T>(params.attr(name));
}

bool read_flag(nb::handle params, const char* name) {
  return static_cast<bool>(nb::bool_(params.attr(name)));
}

std::vector<std::string> strings_from(nb::handle texts) {
  std::vector<std::string> strings;
  for (const nb::handle text : texts) strings.emplace_back(text_from_python(text));
  return strings;
}

OutputFormat format_from(nb::handle outputs) {
  using Kind = OutputFormat::Kind;
  const nb::object constraint = outputs.attr("_constraint")();
  const auto name = nb::cast<std::string>(constraint[0]);
  const nb::object value = constraint[1];
  OutputFormat format{.allows_any_whitespace = !read_flag(outputs, "disable_any_whitespace")};
  if (name == "choice") {
    format.kind = Kind::kChoice;
    format.choices = strings_from(value);
  } else if (name != "json_object") {
    format.kind = name == "json"      ? Kind::kJsonSchema
                  : name == "regex"   ? Kind::kRegex
                  : name == "grammar" ? Kind::kGrammar
                                      : Kind::kStructuralTag;
    format.source = text_from_python(value);
  }
  return format;
}

SamplingParams sampling_from(nb::handle params) {
  SamplingParams sampling;
  read_field(params, "n", sampling.n);
  read_field(params, "temperature", sampling.temperature);
  read_field(params, "top_p", sampling.top_p);
  read_field(params, "top_k", sampling.top_k);
  read_field(params, "min_p", sampling.min_p);
  read_field(params, "presence_penalty", sampling.presence_penalty);
  read_field(params, "frequency_penalty", sampling.frequency_penalty);
  read_field(params, "repetition_penalty", sampling.repetition_penalty);
  read_field(params, "max_tokens", sampling.max_tokens);
  read_field(params, "min_tokens", sampling.min_tokens);
  read_field(params, "stop_token_ids", sampling.stop_token_ids);
  read_field(params, "logprobs", sampling.logprobs);
  read_field(params, "prompt_logprobs", sampling.prompt_logprobs);
  sampling.ignore_eos = read_flag(params, "ignore_eos");
  sampling.include_stop_str_in_output = read_flag(params, "include_stop_str_in_output");
  sampling.skip_special_tokens = read_flag(params, "skip_special_tokens");
  read_field(params, "allowed_token_ids", sampling.allowed_token_ids);
  read_field(params, "thinking_token_budget", sampling.thinking_token_budget);
  sampling.stop = strings_from(params.attr("stop"));
  sampling.bad_words = strings_from(params.attr("bad_words"));
  if (const nb::object outputs = params.attr("structured_outputs"); !outputs.is_none()) {
    sampling.format = format_from(outputs);
  }
  if (const nb::object seed = params.attr("seed"); !seed.is_none()) {
    sampling.seed = PyLong_AsUnsignedLongLongMask(seed.ptr());
  }
  if (const nb::object biases = params.attr("logit_bias"); !biases.is_none()) {
    for (const auto [token, bias] : nb::cast<nb::dict>(biases)) {
      sampling.logit_bias.emplace_back(nb::cast<TokenId>(token), nb::cast<float>(bias));
    }
  }
  return sampling;
}

nb::list to_python(const Logprobs& logprobs) {
  nb::list positions;
  auto candidate = logprobs.top.begin();
  for (size_t at = 0; at < logprobs.values.size(); ++at) {
    nb::list top;
    for (int rank = 0; rank < logprobs.top_count; ++rank, ++candidate) {
      top.append(nb::make_tuple(candidate->token, candidate->logprob));
    }
    positions.append(nb::make_tuple(logprobs.values[at], logprobs.ranks[at], top));
  }
  return positions;
}

nb::tuple to_python(const ChoiceOutput& choice) {
  nb::object finish_reason = nb::none();
  if (choice.finish_reason) {
    finish_reason = nb::str(choice.finish_reason == FinishReason::kStop ? "stop" : "length");
  }
  nb::object stop_reason = nb::cast(choice.stop_token);
  if (choice.stop_string) stop_reason = text_to_python(*choice.stop_string);
  return nb::make_tuple(choice.index, choice.tokens, text_to_python(choice.text),
                        to_python(choice.logprobs), finish_reason, stop_reason);
}

std::vector<ImageInput> images_from(nb::handle request) {
  constexpr std::string_view kName = "mm_processor_kwargs";
  std::vector<ImageInput> images;
  for (const nb::handle image : request.attr("images")) {
    const nb::object source = image.attr("source");
    OpenImage* const opened = source.is_none() ? nullptr : nb::cast<OpenImage*>(source);
    if (opened != nullptr) opened->charge = {};
    images.push_back({.file = opened != nullptr ? opened->file : nullptr,
                      .id = std::string(text_from_python(image.attr("id"))),
                      .options = read_mm_processor_kwargs(
                          parse_json(text_from_python(image.attr("options_json")), kName), kName)});
  }
  return images;
}

}  // namespace

nb::str text_to_python(std::string_view text) {
  PyObject* object = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (object == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(object);
}

std::string_view text_from_python(nb::handle text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  return {bytes, static_cast<size_t>(size)};
}

Request request_from(nb::handle request) {
  return {.prompt = nb::cast<std::vector<TokenId>>(request.attr("token_ids")),
          .sampling = sampling_from(request.attr("params")),
          .continues_text = read_flag(request, "continues_text"),
          .cache_salt = std::string(text_from_python(request.attr("cache_salt"))),
          .images = images_from(request)};
}

const char* error_class_name(const Error& error) {
  switch (error.kind()) {
    case ErrorKind::kInvalidInput:
      return "InvalidInputError";
    case ErrorKind::kNotFound:
      return "NotFoundError";
    case ErrorKind::kDoesNotFit:
      return "DoesNotFitError";
    case ErrorKind::kOverloaded:
      return "OverloadedError";
    case ErrorKind::kUnavailable:
      return "UnavailableError";
    case ErrorKind::kAsleep:
      return "AsleepError";
    case ErrorKind::kInternal:
      break;
  }
  return "PlimsollError";
}

nb::tuple to_python(int64_t key, const GenerationOutput& output) {
  nb::list choices;
  for (const ChoiceOutput& choice : output.choices) choices.append(to_python(choice));
  nb::object prompt_logprobs = nb::none();
  if (output.prompt_logprobs) prompt_logprobs = to_python(*output.prompt_logprobs);
  nb::object error = nb::none();
  if (output.error) {
    error = nb::make_tuple(error_class_name(*output.error), text_to_python(output.error->what()));
  }
  return nb::make_tuple(key, choices, output.finished, prompt_logprobs, output.cached_prompt_tokens,
                        error);
}

}  // namespace plimsoll
