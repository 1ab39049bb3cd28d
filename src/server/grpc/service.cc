#include "server/grpc/service.h"

#include <algorithm>
#include <utility>

#include "server/common/api_error.h"
#include "server/grpc/methods.h"
#include "server/kserve/compression.h"
#include "server/local_caller.h"

namespace plimsoll::grpc {
namespace {

constexpr int64_t kMostControlBytes = 64 * kKiB;
constexpr int64_t kQueuedMessageBytes = 512;  // its place in a stream's backlog
// What a network thread holds while it takes a request apart, before it knows what to charge.
constexpr int64_t kThreadScratchBytes = 64 * kKiB;
constexpr size_t kMostWaitingTasks = 4096;

}  // namespace

Service::Service(Repository& served, const GrpcOptions& grpc_options, std::string own_host)
    : repository(served),
      options(grpc_options),
      own_host_(std::move(own_host)),
      keys_(options.api_keys),
      standing_charge_(
          charge(options.thread_count.value_or(1) * kThreadScratchBytes, "the server's buffers")),
      workers_(options.thread_count.value_or(1), kMostWaitingTasks) {}

const Method& Service::admit_call(const http::Request& head) const {
  const Method* const method = find_method(head.path);
  const bool is_open = method != nullptr && method->kind == MethodKind::kProbe;
  if (keys_.has_keys() && !is_open && !keys_.carries_key(head)) {
    throw Failure(Code::kUnauthenticated,
                  "the server needs its API key, as the metadata 'authorization: Bearer KEY'");
  }
  if (method == nullptr) refuse_method(head.path);
  if (method->kind == MethodKind::kControl && !keys_.has_keys()) {
    try {
      require_local_caller(head, own_host_);
    } catch (const ApiError& error) {
      throw Failure(Code::kPermissionDenied, error.what());
    }
  }
  return *method;
}

int64_t Service::max_message_bytes(const Method& method) const {
  if (method.kind == MethodKind::kProbe) return kMostPrepaidRequestBytes;
  const bool has_tensors =
      method.kind == MethodKind::kInfer || method.kind == MethodKind::kInferStream;
  return has_tensors ? options.max_message_bytes : kMostControlBytes;
}

void Service::refuse_size(const Method& method, std::string_view size) const {
  const char* advice = "send a smaller request";
  if (method.kind == MethodKind::kControl) advice = "put a model's files in the repository";
  if (method.kind == MethodKind::kInfer || method.kind == MethodKind::kInferStream) {
    advice = "send a smaller request, or raise --grpc-max-input-size";
  }
  fail(ErrorKind::kDoesNotFit, "the message {}, but the limit of {} is {} bytes; {}", size,
       method.name(), max_message_bytes(method), advice);
}

Reservation Service::admit_message(const Method& method, int64_t bytes) const {
  if (bytes > max_message_bytes(method)) refuse_size(method, fmt::format("has {} bytes", bytes));
  if (method.kind == MethodKind::kProbe) return {};
  return charge(bytes + kQueuedMessageBytes, "the request");
}

void Service::inflate(const Method& method, Message& message) const {
  const Reservation inflater = charge(kserve::kInflaterBytes, "decompressing the request");
  int64_t bytes = 0;
  try {
    bytes = kserve::inflated_bytes(message.bytes, max_message_bytes(method));
  } catch (const ApiError&) {
    refuse_size(method, "inflates to more");
  }
  // As one charge, so that two parts that can never fit together are told so.
  if (message.charge.bytes() > 0) {
    repository.service().grow_request_charge(message.charge, message.charge.bytes() + bytes,
                                             "the decompressed request");
  }
  std::string inflated(bytes, '\0');
  kserve::inflate_into(message.bytes, inflated);
  const int64_t packed_bytes = std::ssize(std::exchange(message.bytes, std::move(inflated)));
  if (message.charge.bytes() > 0) {
    PLIMSOLL_CHECK(message.charge.try_resize(message.charge.bytes() - packed_bytes));
  }
}

void Service::start(const Method& method, Message request, Exchange& exchange) {
  if (method.kind != MethodKind::kProbe && method.kind != MethodKind::kReport) {
    exchange.entry = open_requests.enter();
  }
  const auto message = std::make_shared<Message>(std::move(request));
  const Exchange::Step run = [this, &method, message](Exchange& own) {
    method.run(*this, message, own);
  };
  if (!message->is_compressed) return run(exchange);
  exchange.offload(workers_, [this, &method, message, run] {
    inflate(method, *message);
    return Exchange::Step(run);
  });
}

}  // namespace plimsoll::grpc
