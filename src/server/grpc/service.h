#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/common/ignored_fields.h"
#include "server/grpc/exchange.h"
#include "server/grpc/grpc_options.h"
#include "server/grpc/message_reader.h"
#include "server/key_check.h"
#include "server/open_requests.h"
#include "server/repository/repository.h"

namespace plimsoll::grpc {

class Service;

enum class MethodKind {
  kProbe,  // needs no key, and is answered also when the memory is full
  kReport,
  kControl,  // changes the server's state
  kInfer,
  kInferStream,
};

struct Method {
  std::string_view path;
  MethodKind kind;
  void (*run)(Service& service, const std::shared_ptr<Message>& request, Exchange& exchange);

  std::string_view name() const { return path.substr(path.rfind('/') + 1); }
};

// What the calls of all connections share: the methods, who may call them, and their funds. Any
// thread may use it.
class Service {
 public:
  // `repository` and `options` must outlive it.
  Service(Repository& repository, const GrpcOptions& options, std::string own_host);

  // Throws for a method that there is not, or that this caller may not call.
  const Method& admit_call(const http::Request& head) const;
  // Throws for a message that is too large, or for which there is no room.
  Reservation admit_message(const Method& method, int64_t bytes) const;
  void start(const Method& method, Message request, Exchange& exchange);

  Reservation charge(int64_t bytes, std::string_view what) const {
    return repository.service().charge_request(bytes, what);
  }

  Repository& repository;
  const GrpcOptions& options;
  OpenRequests open_requests;
  IgnoredFieldLog ignored_field_log;

  // For inflating and for typed contents, which take too long for a network thread.
  ThreadPool& workers() { return workers_; }

 private:
  int64_t max_message_bytes(const Method& method) const;
  [[noreturn]] void refuse_size(const Method& method, std::string_view size) const;
  void inflate(const Method& method, Message& message) const;

  const std::string own_host_;
  const KeyCheck keys_;
  const Reservation standing_charge_;
  ThreadPool workers_;  // last, so that its work ends first
};

}  // namespace plimsoll::grpc
