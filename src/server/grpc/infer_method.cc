// ModelInfer and ModelStreamInfer. Protobuf sees only what describes the tensors.

#include <grpc_service.pb.h>

#include <algorithm>
#include <list>
#include <utility>

#include "server/common/json_text.h"
#include "server/grpc/methods.h"
#include "server/grpc/typed_contents.h"
#include "server/grpc/wire.h"

namespace plimsoll::grpc {
namespace {

using Parameters = google::protobuf::RepeatedPtrField<inference::InferParameterEntry>;

constexpr int kInputsField = 5;
constexpr int kContentsField = 5;
constexpr int kRawInputsField = 7;
constexpr int kRawOutputsField = 6;
constexpr int kStreamedResponseField = 2;

constexpr size_t kMostDescriptionBytes = 16 * kKiB;
constexpr size_t kMostInputs = 256;
constexpr size_t kMostIdBytes = 1024;

// A request's message, with all that the views of its inputs point into.
struct Tensors {
  std::shared_ptr<Message> message;
  Reservation description_charge;
  std::vector<std::string_view> raw;
  std::vector<std::string_view> typed;  // one for each input
  std::list<std::string> decoded;
};

void append_description(std::string_view bytes, std::string& description) {
  if (description.size() + bytes.size() > kMostDescriptionBytes) {
    fail_input("apart from its tensors' contents, a request may have at most {} bytes",
               kMostDescriptionBytes);
  }
  description += bytes;
}

// The input without its contents.
std::string split_input(std::string_view bytes, std::string_view& contents) {
  std::string description;
  for (bool has_contents = false; !bytes.empty();) {
    const WireField field = take_field(bytes);
    if (!field.is_delimited(kContentsField)) {
      append_description(field.whole, description);
    } else if (std::exchange(has_contents, true)) {
      fail_input("an input has its contents in several parts; send them as one");
    } else {
      contents = field.value;
    }
  }
  return description;
}

// The request without its tensors' bytes.
std::string split_request(Tensors& tensors) {
  std::string description;
  for (std::string_view rest = tensors.message->bytes; !rest.empty();) {
    const WireField field = take_field(rest);
    if (field.is_delimited(kRawInputsField)) {
      tensors.raw.push_back(field.value);
    } else if (field.is_delimited(kInputsField)) {
      const std::string input = split_input(field.value, tensors.typed.emplace_back());
      append_description(delimited_head(kInputsField, input.size()) + input, description);
    } else {
      append_description(field.whole, description);
    }
    if (std::max(tensors.raw.size(), tensors.typed.size()) > kMostInputs) {
      fail_input("a request may have at most {} inputs", kMostInputs);
    }
  }
  return description;
}

int64_t count_of(const inference::InferParameterEntry& parameter) {
  const auto& value = parameter.value();
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  if (value.has_uint64_param()) {
    return static_cast<int64_t>(std::min<uint64_t>(value.uint64_param(), INT64_MAX));
  }
  fail_input("the parameter '{}' must be an integer of at least 0", parameter.key());
}

void check_tensor_parameters(const Parameters& parameters, std::string_view list,
                             IgnoredFields& ignored) {
  for (const auto& parameter : parameters) {
    if (parameter.key() == "shared_memory_region") {
      fail_input("shared memory is not supported; send tensors in raw_input_contents");
    }
    if (parameter.key() != "classification") {
      ignored.add(fmt::format("{}[].parameters.{}", list, parameter.key()), "has no effect");
    } else if (count_of(parameter) > 0) {
      fail_input("classification is not supported; ask for the tensor itself");
    }
  }
}

InferRequest read_description(const inference::ModelInferRequest& form, IgnoredFields& ignored) {
  InferRequest request{.model = {form.model_name(), form.model_version()}};
  for (const auto& parameter : form.parameters()) {
    if (parameter.key() == "timeout") {
      request.timeout_us = count_of(parameter);
    } else if (parameter.key() != "triton_enable_empty_final_response") {  // each reply is final
      ignored.add("parameters." + parameter.key(), "has no effect");
    }
  }
  for (const auto& input : form.inputs()) {
    check_tensor_parameters(input.parameters(), "inputs", ignored);
    request.inputs.push_back(
        {input.name(), input.datatype(), {input.shape().begin(), input.shape().end()}});
  }
  for (const auto& output : form.outputs()) {
    check_tensor_parameters(output.parameters(), "outputs", ignored);
    request.outputs.push_back(output.name());
  }
  return request;
}

InferRequest read_request(Service& service, Tensors& tensors, Exchange& exchange) {
  inference::ModelInferRequest form;
  tensors.description_charge = parse_charged(service, split_request(tensors), form);
  if (form.id().size() > kMostIdBytes) fail_input("'id' is longer than {} bytes", kMostIdBytes);
  exchange.request_id = to_valid_utf8(form.id());
  IgnoredFields ignored(false);
  InferRequest request = read_description(form, ignored);
  service.ignored_field_log.note(ignored);
  exchange.ignored_fields = ignored.list();
  return request;
}

void attach_raw_contents(const Tensors& tensors, InferRequest& request) {
  if (tensors.raw.size() != request.inputs.size()) {
    fail_input("the request has {} inputs, but {} raw_input_contents", request.inputs.size(),
               tensors.raw.size());
  }
  for (size_t at = 0; at < tensors.raw.size(); ++at) {
    if (!tensors.typed[at].empty()) {
      fail_input("input '{}' has contents, which must not be given beside raw_input_contents",
                 request.inputs[at].name);
    }
    request.inputs[at].bytes = tensors.raw[at];
  }
}

void attach_typed_contents(const Service& service, Tensors& tensors, InferRequest& request) {
  Reservation& charge = tensors.message->charge;
  for (size_t at = 0; at < request.inputs.size(); ++at) {
    InferInput& input = request.inputs[at];
    if (tensors.typed[at].empty()) continue;
    const int64_t bytes = decoded_contents_bytes(input, tensors.typed[at]);
    service.repository.service().grow_request_charge(charge, charge.bytes() + bytes,
                                                     "the request's decoded contents");
    input.bytes = tensors.decoded.emplace_back(decode_contents(input, tensors.typed[at], bytes));
  }
}

std::shared_ptr<Answer> write_result(const Service& service, const InferResult& result,
                                     const std::string& id, bool is_streamed) {
  if (result.error) throw Error(*result.error);
  inference::ModelInferResponse form;
  form.set_model_name(result.model.name);
  form.set_model_version(result.model.version);
  form.set_id(id);
  if (is_streamed) {
    inference::InferParameterEntry& last = *form.add_parameters();
    last.set_key("triton_final_response");
    last.mutable_value()->set_bool_param(true);
  }
  for (const InferOutput& output : result.outputs) {
    inference::TensorMetadata& tensor = *form.add_outputs();
    tensor.set_name(output.name);
    tensor.set_datatype(std::string(element_type_name(output.tensor.shape.type)));
    for (const int64_t extent : output.tensor.shape.extents) tensor.add_shape(extent);
  }
  std::shared_ptr<Answer> answer = answer_of(service, form);
  for (const InferOutput& output : result.outputs) {
    answer->add_text(delimited_head(kRawOutputsField, output.tensor.bytes.size()));
    answer->add_view(output.tensor.bytes);
  }
  answer->keep(result.output_owner);
  if (is_streamed) answer->prepend_text(delimited_head(kStreamedResponseField, answer->bytes()));
  if (answer->bytes() > INT32_MAX) {
    fail(ErrorKind::kDoesNotFit,
         "the reply has {}, but a message holds less than 2 GiB; send smaller batches",
         format_byte_size(answer->bytes()));
  }
  return answer;
}

void submit(Service& service, InferRequest request, Exchange& exchange, bool is_streamed) {
  auto done = [&service, is_streamed, resume = exchange.resumer()](InferResult result) {
    resume([&service, is_streamed, result = std::move(result)](Exchange& own) {
      own.answer = write_result(service, result, own.request_id, is_streamed);
    });
  };
  exchange.ticket = service.repository.infer(std::move(request), std::move(done));
}

void infer(Service& service, const std::shared_ptr<Message>& message, Exchange& exchange,
           bool is_streamed) {
  const auto tensors = std::make_shared<Tensors>(Tensors{message});
  InferRequest request = read_request(service, *tensors, exchange);
  request.input_owner = tensors;
  if (!tensors->raw.empty()) {
    attach_raw_contents(*tensors, request);
    return submit(service, std::move(request), exchange, is_streamed);
  }
  const auto waiting = std::make_shared<InferRequest>(std::move(request));
  exchange.offload(service.workers(), [=, &service]() -> Exchange::Step {
    attach_typed_contents(service, *tensors, *waiting);
    return [=, &service](Exchange& own) { submit(service, std::move(*waiting), own, is_streamed); };
  });
}

}  // namespace

void run_infer(Service& service, const std::shared_ptr<Message>& request, Exchange& exchange) {
  infer(service, request, exchange, false);
}

void run_stream_infer(Service& service, const std::shared_ptr<Message>& request,
                      Exchange& exchange) {
  infer(service, request, exchange, true);
}

std::shared_ptr<Answer> stream_error_answer(const Exchange& exchange) {
  inference::ModelStreamInferResponse form;
  form.set_error_message(exchange.status.message);
  form.mutable_infer_response()->set_id(exchange.request_id);
  auto answer = std::make_shared<Answer>();
  answer->add_text(form.SerializeAsString());
  return answer;
}

}  // namespace plimsoll::grpc
