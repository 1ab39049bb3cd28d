#include "server/kserve/kserve_routes.h"

#include <algorithm>
#include <utility>

#include "server/common/json_text.h"
#include "server/common/worker_queue.h"
#include "server/kserve/infer_reply.h"
#include "server/kserve/reports.h"
#include "server/kserve/route_table.h"

namespace plimsoll {
namespace {

using kserve::Action;
using kserve::AwaitedReply;
using kserve::ReplyPointer;

std::string error_json(const ApiError& error) {
  return fmt::format(R"({{"error":{}}})", json_string(error.what()));
}

ReplyPointer probe_reply(bool is_well) {
  return http::whole_reply({.status = is_well ? 200 : 400}, "");
}

ReplyPointer refuse_method(const KserveRoute& route) {
  const ApiError error(405, fmt::format("{} takes only {} requests", route.label, route.method));
  http::ReplyHead head = error.head();
  head.headers.push_back({"Allow", std::string(route.method)});
  return http::whole_reply(std::move(head), error_json(error));
}

[[noreturn]] void refuse_path(std::string_view path) {
  std::string message = fmt::format("there is no route {:.100}; under /v2 there are", path);
  for (const KserveRoute& route : KserveRoutes::all()) {
    if (!route.method.empty()) message += fmt::format(" {}", route.label);
  }
  throw ApiError(404, message);
}

Repository::Done empty_reply_when_done(const AwaitedReply& reply) {
  return [resolve = reply.resolver()](std::optional<Error> error) {
    resolve([error = std::move(error)] {
      if (error) throw Error(*error);
      return http::whole_reply({}, "");
    });
  };
}

}  // namespace

class KserveRoutes::Parts {
 public:
  Parts(Runtime& runtime, Repository& repository, const KserveOptions& options)
      : repository_(repository),
        options_(options),
        workers_(runtime.workers(), runtime.workers().thread_count()) {}

  ReplyPointer answer(http::Request request, const http::Waker& wake) {
    const std::optional<kserve::Match> match = kserve::match_path(request.path);
    if (!match) refuse_path(request.path);
    const std::string_view method = match->route->method;
    const bool is_allowed =
        method.empty() || method == request.method || (method == "GET" && request.method == "HEAD");
    if (!is_allowed) return refuse_method(*match->route);
    if (method != "POST") return report(*match);

    const bool is_infer = match->action == Action::kInfer;
    const int64_t json_bytes = (is_infer ? kserve::json_length_of(request) : std::nullopt)
                                   .value_or(std::ssize(request.body));
    if (kserve::RequestBody::is_quick(request, json_bytes)) return act(*match, request, wake);
    return workers_.answer(
        std::move(request), wake, [this, match](http::Request waited, const http::Waker& waker) {
          return kserve::reply_or_error([&] { return act(*match, waited, waker); });
        });
  }

 private:
  ReplyPointer report(const kserve::Match& match) const {
    switch (match.action) {
      case Action::kLive:
        return probe_reply(repository_.is_live());
      case Action::kReady:
        return probe_reply(repository_.is_ready());
      case Action::kModelReady:
        return probe_reply(repository_.is_ready(match.model));
      case Action::kServer:
        return json_reply(kserve::server_json());
      case Action::kMetadata:
        return json_reply(kserve::metadata_json(repository_.metadata(match.model)));
      case Action::kConfig:
        return json_reply(kserve::config_json(*repository_.config(match.model)));
      case Action::kStatistics:
        return json_reply(kserve::statistics_json(repository_.statistics(match.model)));
      case Action::kNoSharedMemory:
        throw ApiError(501, "shared memory is not supported; send binary tensors in the body");
      case Action::kNoTrace:
        throw ApiError(501, "tracing is not supported; /v2/models/stats and /metrics give times");
      default:
        throw ApiError(501, "logging cannot be changed while the server runs; use --log-verbose");
    }
  }

  // The routes that have a body.
  ReplyPointer act(const kserve::Match& match, http::Request& request, const http::Waker& wake) {
    auto body = std::make_shared<kserve::RequestBody>(repository_.service(), request,
                                                      options_.max_body_bytes);
    auto reply = std::make_unique<AwaitedReply>(wake);
    switch (match.action) {
      case Action::kInfer:
        infer(kserve::read_infer(repository_, match.model, std::move(body),
                                 kserve::json_length_of(request)),
              options_.compresses_replies ? kserve::accepted_encoding(request) : std::nullopt, wake,
              *reply);
        break;
      case Action::kIndex:
        index(kserve::read_index(*body), *reply);
        break;
      case Action::kLoad:
        repository_.load(match.model.name, kserve::read_load(*body), empty_reply_when_done(*reply));
        break;
      default:
        kserve::read_unload(*body);
        repository_.unload(match.model.name, empty_reply_when_done(*reply));
    }
    return reply;
  }

  void index(bool only_ready, const AwaitedReply& reply) {
    repository_.index(only_ready,
                      [resolve = reply.resolver()](std::optional<Error> error,
                                                   const std::vector<IndexEntry>& entries) {
                        resolve([error = std::move(error), text = kserve::index_json(entries)] {
                          if (error) throw Error(*error);
                          return json_reply(text);
                        });
                      });
  }

  // All that is needed to answer an infer request, on whichever thread.
  struct Answer {
    kserve::ReplyStyle style;
    std::optional<kserve::Encoding> encoding;
    http::Waker wake;
    InferResult result;
  };

  void infer(kserve::InferCall call, std::optional<kserve::Encoding> encoding,
             const http::Waker& wake, AwaitedReply& reply) {
    auto done = [this, resolve = reply.resolver(), style = std::move(call.style), encoding,
                 wake](InferResult result) {
      resolve([this, answer = std::make_shared<Answer>(Answer{
                         style, encoding, wake, std::move(result)})] { return send(answer); });
    };
    reply.hold(repository_.infer(std::move(call.request), std::move(done)));
  }

  ReplyPointer send(const std::shared_ptr<const Answer>& answer) {
    if (answer->result.error) throw Error(*answer->result.error);
    const kserve::MakeReply write = [&service = repository_.service(), answer] {
      kserve::Message message = kserve::write_result(service, answer->result, answer->style);
      if (!answer->encoding) return kserve::reply_with(std::move(message));
      return kserve::reply_with(kserve::compressed(service, std::move(message), *answer->encoding));
    };
    if (!answer->encoding && kserve::is_all_binary(answer->result, answer->style)) return write();
    return workers_.answer({}, answer->wake, [write](const auto&, const auto&) {
      return kserve::reply_or_error(write);
    });
  }

  Repository& repository_;
  const KserveOptions options_;
  WorkerQueue workers_;
};

KserveRoutes::KserveRoutes(Runtime& runtime, Repository& repository, const KserveOptions& options)
    : parts_(std::make_unique<Parts>(runtime, repository, options)) {}

KserveRoutes::~KserveRoutes() = default;

std::unique_ptr<http::Reply> KserveRoutes::answer(http::Request request, http::Waker wake) {
  return kserve::guarded(
      kserve::reply_or_error([&] { return parts_->answer(std::move(request), wake); }));
}

std::unique_ptr<http::Reply> KserveRoutes::error_reply(const ApiError& error) {
  return http::whole_reply(error.head(), error_json(error));
}

}  // namespace plimsoll
