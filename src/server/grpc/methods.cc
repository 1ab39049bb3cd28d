#include "server/grpc/methods.h"

#include <grpc_service.pb.h>
#include <model_config.pb.h>

#include <algorithm>
#include <array>
#include <utility>

#include "server/common/json_text.h"
#include "server/grpc/wire.h"

namespace plimsoll::grpc {
namespace {

using Request = const std::shared_ptr<Message>&;

constexpr std::string_view kInferenceService = "inference.GRPCInferenceService";

// Two bytes on the wire can stand for an empty message of any type, with its place in a list.
constexpr int64_t kParsedBytesPerByte = 128;
static_assert(sizeof(inference::InferInputTensor) + 64 <= 2 * kParsedBytesPerByte);

template <typename Form>
struct Parsed {
  Parsed(const Service& service, Request request) {
    charge = parse_charged(service, request->bytes, form);
  }

  const Form* operator->() const { return &form; }

  Reservation charge;
  Form form;
};

ModelId model_of(const Service& service, Request request) {
  const Parsed<inference::ModelRequest> parsed(service, request);
  return {parsed->name(), parsed->version()};
}

void give_verdict(const Service& service, Exchange& exchange, bool holds) {
  inference::Verdict reply;
  reply.set_holds(holds);
  exchange.answer = answer_of(service, reply);
}

void run_live(Service& service, Request, Exchange& exchange) {
  give_verdict(service, exchange, service.repository.is_live());
}

void run_ready(Service& service, Request, Exchange& exchange) {
  give_verdict(service, exchange, service.repository.is_ready());
}

void run_model_ready(Service& service, Request request, Exchange& exchange) {
  give_verdict(service, exchange, service.repository.is_ready(model_of(service, request)));
}

void run_health_check(Service& service, Request request, Exchange& exchange) {
  using Reply = inference::HealthCheckResponse;
  const Parsed<inference::HealthCheckRequest> parsed(service, request);
  if (!parsed->service().empty() && parsed->service() != kInferenceService) {
    fail(ErrorKind::kNotFound, "there is no service '{}'; ask for '' or '{}'", parsed->service(),
         kInferenceService);
  }
  Reply reply;
  reply.set_status(service.repository.is_ready() ? Reply::SERVING : Reply::NOT_SERVING);
  exchange.answer = answer_of(service, reply);
}

void run_server_metadata(Service& service, Request, Exchange& exchange) {
  inference::ServerMetadataResponse reply;
  reply.set_name("plimsoll");
  reply.set_version(PLIMSOLL_VERSION);
  for (const std::string& extension : Repository::extensions()) reply.add_extensions(extension);
  exchange.answer = answer_of(service, reply);
}

void describe(const PortMetadata& port, inference::TensorMetadata& tensor) {
  tensor.set_name(port.name);
  tensor.set_datatype(std::string(element_type_name(port.type)));
  for (const int64_t extent : port.shape) tensor.add_shape(extent);
}

void run_model_metadata(Service& service, Request request, Exchange& exchange) {
  const ModelMetadata model = service.repository.metadata(model_of(service, request));
  inference::ModelMetadataResponse reply;
  reply.set_name(model.name);
  reply.set_platform(model.platform);
  for (const std::string& version : model.versions) reply.add_versions(version);
  for (const PortMetadata& port : model.inputs) describe(port, *reply.add_inputs());
  for (const PortMetadata& port : model.outputs) describe(port, *reply.add_outputs());
  exchange.answer = answer_of(service, reply);
}

void run_model_config(Service& service, Request request, Exchange& exchange) {
  constexpr int kConfigField = 1;
  exchange.answer = answer_of(service, *service.repository.config(model_of(service, request)));
  exchange.answer->prepend_text(delimited_head(kConfigField, exchange.answer->bytes()));
}

void describe(const TimeTotal& total, inference::StatisticDuration* duration) {
  duration->set_count(total.count);
  duration->set_ns(total.ns);
}

template <typename Totals, typename Form>
void describe_computing(const Totals& totals, Form& form) {
  describe(totals.compute_input, form.mutable_compute_input());
  describe(totals.compute_infer, form.mutable_compute_infer());
  describe(totals.compute_output, form.mutable_compute_output());
}

void describe(const ModelStatistics& model, inference::ModelStatistics& form) {
  form.set_name(model.name);
  form.set_version(model.version);
  form.set_last_inference(model.last_inference_ms);
  form.set_inference_count(model.inference_count);
  form.set_execution_count(model.execution_count);
  inference::InferStatistics& times = *form.mutable_inference_stats();
  describe(model.success, times.mutable_success());
  describe(model.fail, times.mutable_fail());
  describe(model.queue, times.mutable_queue());
  describe_computing(model, times);
  describe({}, times.mutable_cache_hit());
  describe({}, times.mutable_cache_miss());
  for (const BatchStatistics& batch : model.batches) {
    inference::InferBatchStatistics& row = *form.add_batch_stats();
    row.set_batch_size(batch.batch_size);
    describe_computing(batch, row);
  }
}

void run_model_statistics(Service& service, Request request, Exchange& exchange) {
  inference::ModelStatisticsResponse reply;
  for (const ModelStatistics& model : service.repository.statistics(model_of(service, request))) {
    describe(model, *reply.add_model_stats());
  }
  exchange.answer = answer_of(service, reply);
}

void refuse_repository_name(const std::string& name) {
  if (name.empty()) return;
  throw Failure(Code::kUnimplemented, "'repository_name' is not supported; leave it empty");
}

void run_index(Service& service, Request request, Exchange& exchange) {
  const Parsed<inference::RepositoryIndexRequest> parsed(service, request);
  refuse_repository_name(parsed->repository_name());
  auto done = [&service, resume = exchange.resumer()](std::optional<Error> error,
                                                      std::vector<IndexEntry> entries) {
    resume([&service, error = std::move(error), entries = std::move(entries)](Exchange& own) {
      if (error) throw Error(*error);
      inference::RepositoryIndexResponse reply;
      for (const IndexEntry& entry : entries) {
        auto& row = *reply.add_models();
        row.set_name(entry.name);
        row.set_version(entry.version);
        row.set_state(entry.state);
        row.set_reason(to_valid_utf8(entry.reason));
      }
      own.answer = answer_of(service, reply);
    });
  };
  service.repository.index(parsed->ready(), std::move(done));
}

// `charge` covers what the Repository holds meanwhile.
Repository::Done empty_answer_when_done(const Exchange& exchange, Reservation charge) {
  return [resume = exchange.resumer(),
          held = std::make_shared<Reservation>(std::move(charge))](std::optional<Error> error) {
    resume([error = std::move(error)](Exchange& own) {
      if (error) throw Error(*error);
      own.answer = std::make_shared<Answer>();
    });
  };
}

void run_load(Service& service, Request request, Exchange& exchange) {
  Parsed<inference::RepositoryModelRequest> parsed(service, request);
  refuse_repository_name(parsed->repository_name());
  std::optional<std::string> config;
  for (const auto& parameter : parsed->parameters()) {
    if (parameter.key().starts_with("file:")) {
      fail_input(
          "files cannot be uploaded, since loading a pipeline runs it; put them in the repository");
    }
    if (parameter.key() != "config" || !parameter.value().has_string_param()) {
      fail_input("a load takes only the parameter 'config', a string, and not this '{:.100}'",
                 to_valid_utf8(parameter.key()));
    }
    config = parameter.value().string_param();
  }
  service.repository.load(parsed->model_name(), std::move(config),
                          empty_answer_when_done(exchange, std::move(parsed.charge)));
}

void run_unload(Service& service, Request request, Exchange& exchange) {
  Parsed<inference::RepositoryModelRequest> parsed(service, request);
  refuse_repository_name(parsed->repository_name());
  for (const auto& parameter : parsed->parameters()) {
    if (parameter.key() == "unload_dependents") continue;  // without ensembles, a model has none
    fail_input("'{:.100}' is not a parameter of an unload", to_valid_utf8(parameter.key()));
  }
  service.repository.unload(parsed->model_name(),
                            empty_answer_when_done(exchange, std::move(parsed.charge)));
}

constexpr auto kMethods = std::to_array<Method>({
    {"/inference.GRPCInferenceService/ModelInfer", MethodKind::kInfer, run_infer},
    {"/inference.GRPCInferenceService/ModelStreamInfer", MethodKind::kInferStream,
     run_stream_infer},
    {"/inference.GRPCInferenceService/ServerLive", MethodKind::kProbe, run_live},
    {"/inference.GRPCInferenceService/ServerReady", MethodKind::kProbe, run_ready},
    {"/inference.GRPCInferenceService/ModelReady", MethodKind::kReport, run_model_ready},
    {"/inference.GRPCInferenceService/ServerMetadata", MethodKind::kReport, run_server_metadata},
    {"/inference.GRPCInferenceService/ModelMetadata", MethodKind::kReport, run_model_metadata},
    {"/inference.GRPCInferenceService/ModelConfig", MethodKind::kReport, run_model_config},
    {"/inference.GRPCInferenceService/ModelStatistics", MethodKind::kReport, run_model_statistics},
    {"/inference.GRPCInferenceService/RepositoryIndex", MethodKind::kReport, run_index},
    {"/inference.GRPCInferenceService/RepositoryModelLoad", MethodKind::kControl, run_load},
    {"/inference.GRPCInferenceService/RepositoryModelUnload", MethodKind::kControl, run_unload},
    {"/grpc.health.v1.Health/Check", MethodKind::kProbe, run_health_check},
});

}  // namespace

const Method* find_method(std::string_view path) {
  const auto* const found = std::ranges::find(kMethods, path, &Method::path);
  return found == kMethods.end() ? nullptr : found;
}

void refuse_method(std::string_view path) {
  static constexpr std::pair<std::string_view, const char*> kReasons[] = {
      {"SharedMemory", "shared memory is not supported; send tensors in raw_input_contents"},
      {"/TraceSetting", "tracing is not supported; ModelStatistics and /metrics give times"},
      {"/LogSettings", "logging cannot be changed while the server runs; use --log-verbose"},
      {"Health/Watch", "health cannot be watched; call Check"},
      {"ServerReflection/", "there is no reflection; give the client Triton's grpc_service.proto"},
  };
  for (const auto& [part, reason] : kReasons) {
    if (path.find(part) != std::string_view::npos) throw Failure(Code::kUnimplemented, reason);
  }
  throw Failure(Code::kUnimplemented, fmt::format("there is no method {}; the service is {}",
                                                  path.substr(0, 100), kInferenceService));
}

Reservation parse_charged(const Service& service, std::string_view bytes,
                          google::protobuf::MessageLite& parsed) {
  Reservation charge;
  if (std::ssize(bytes) > kMostPrepaidRequestBytes) {
    charge = service.charge(kParsedBytesPerByte * std::ssize(bytes), "parsing the request");
  }
  if (!parsed.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) refuse_malformed();
  return charge;
}

std::shared_ptr<Answer> answer_of(const Service& service,
                                  const google::protobuf::MessageLite& reply) {
  constexpr size_t kMostPrepaidReplyBytes = 1024;
  auto answer = std::make_shared<Answer>();
  if (const size_t bytes = reply.ByteSizeLong(); bytes > kMostPrepaidReplyBytes) {
    answer->keep(
        std::make_shared<Reservation>(service.charge(static_cast<int64_t>(bytes), "the reply")));
  }
  answer->add_text(reply.SerializeAsString());
  return answer;
}

}  // namespace plimsoll::grpc
