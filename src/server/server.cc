#include "server/server.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "engine/reports.h"
#include "server/api_error.h"
#include "server/control_routes.h"
#include "server/http/http_server.h"
#include "server/local_caller.h"
#include "server/model_cards.h"
#include "server/model_routes.h"
#include "server/open_requests.h"
#include "server/worker_queue.h"

namespace plimsoll {
namespace {

using ReplyPointer = std::unique_ptr<http::Reply>;

ReplyPointer json_reply(std::string body) {
  return http::whole_reply({.content_type = kJsonContentType}, std::move(body));
}

class Router final : public http::Handler {
 public:
  Router(Runtime& runtime, Engine& engine, std::vector<std::string> model_names,
         const ServerOptions& options)
      : model_{engine, std::move(model_names), options.api},
        host_(options.host),
        workers_(runtime.workers()) {
    add_on_worker("/v1/chat/completions", Api::kChat);
    add_on_worker("/v1/completions", Api::kCompletions);
    add_on_worker("/tokenize", Api::kTokenize);
    add_on_worker("/detokenize", Api::kDetokenize);
    add_control("/sleep", answer_sleep);
    add_control("/wake_up", answer_wake_up);
    add_control("/reset_prefix_cache", answer_reset_prefix_cache);
    add_report("/is_sleeping", [&engine] {
      return json_reply(fmt::format(R"({{"is_sleeping":{}}})", is_sleeping(engine)));
    });
    add_report("/v1/models", [this, created = std::time(nullptr)] {
      return json_reply(models_json(model_.names, model_.engine.plan(), created));
    });
    add_report("/model_info", [info = model_info_json(engine)] { return json_reply(info); });
    add_report("/memory", [&runtime, &engine] { return json_reply(memory_json(runtime, engine)); });
    add_report("/health", [this, &engine] {
      open_requests_.check_not_draining();
      const std::optional<std::string> problem = engine.health_problem();
      return problem ? ApiError(503, *problem).reply() : http::whole_reply({}, "");
    });
  }

  ReplyPointer answer(http::Request request, http::Waker wake) override {
    try {
      const auto route = std::ranges::find(routes_, request.path, &Route::path);
      if (route == routes_.end()) return refuse_path(request.path);
      const std::string method = request.method == "HEAD" ? "GET" : request.method;
      if (method != route->method) return refuse_method(*route);
      if (method == "GET") return route->answer(std::move(request), std::move(wake));
      return open_requests_.admit(
          [&] { return route->answer(std::move(request), std::move(wake)); });
    } catch (const std::exception& error) {
      return ApiError::from(error).reply();
    }
  }

  ReplyPointer refuse(std::string_view /*path*/, const http::Refusal& refusal) override {
    return ApiError(refusal.status(), refusal.what()).reply();
  }

  void start_draining() {
    open_requests_.start_draining();
    model_.engine.finish_held_requests();  // nobody can wake it any more
  }

  int open_request_count() const { return open_requests_.count(); }

 private:
  struct Route {
    std::string method;
    std::string path;
    std::function<ReplyPointer(http::Request, http::Waker)> answer;
  };

  void add_on_worker(std::string path, Api api) {
    const auto make_reply = [this, api](http::Request request, const http::Waker& wake) {
      return answer_model_request(api, model_, std::move(request), wake);
    };
    routes_.push_back({"POST", std::move(path), [this, make_reply](auto request, auto wake) {
                         return workers_.answer(std::move(request), std::move(wake), make_reply);
                       }});
  }

  void add_control(std::string path, ReplyPointer (*control)(Engine&, const http::Request&)) {
    routes_.push_back({"POST", std::move(path), [this, control](const auto& request, const auto&) {
                         require_local_caller(request, host_);
                         return control(model_.engine, request);
                       }});
  }

  // Reports are small and quick, so they need neither a worker nor a charge of their own.
  void add_report(std::string path, std::function<ReplyPointer()> report) {
    routes_.push_back(
        {"GET", std::move(path), [report = std::move(report)](auto, auto) { return report(); }});
  }

  ReplyPointer refuse_path(std::string_view path) const {
    std::string message = fmt::format("there is no route {:.100}; the routes are", path);
    for (const Route& route : routes_) {
      message += fmt::format("{} {}", &route == routes_.data() ? "" : ",", route.path);
    }
    return ApiError(404, message).reply();
  }

  static ReplyPointer refuse_method(const Route& route) {
    const ApiError error(405, fmt::format("{} takes only {} requests", route.path, route.method));
    http::ReplyHead head = error.head();
    head.headers.push_back({"Allow", route.method});
    return http::whole_reply(std::move(head), error.body());
  }

  const ServedModel model_;
  const std::string host_;
  OpenRequests open_requests_;
  WorkerQueue workers_;
  std::vector<Route> routes_;
};

}  // namespace

struct Server::Parts {
  explicit Parts(ServerOptions server_options)
      : options(std::move(server_options)),
        http({.host = options.host,
              .port = options.port,
              .thread_count = std::clamp(usable_core_count() / 4, 2, 4),
              .max_body_bytes = options.max_body_bytes}) {}

  const ServerOptions options;
  std::optional<Router> router;
  http::HttpServer http;  // last, so that it stops first
};

Server::Server(const ServerOptions& options) : parts_(std::make_unique<Parts>(options)) {}

Server::~Server() = default;

std::string Server::url() const {
  const std::string& host = parts_->options.host;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + host + "]" : host, port());
}

int Server::port() const {
  return parts_->http.port();
}

void Server::start(Runtime& runtime, Engine& engine, std::vector<std::string> model_names) {
  PLIMSOLL_CHECK(!parts_->router && !model_names.empty());
  Router& router = parts_->router.emplace(runtime, engine, std::move(model_names), parts_->options);
  parts_->http.start(router, [&engine](int64_t bytes, std::string_view what) {
    return engine.charge_request(bytes, what);
  });
}

void Server::start_draining() {
  if (parts_->router) parts_->router->start_draining();
}

int Server::open_request_count() const {
  return parts_->router ? parts_->router->open_request_count() : 0;
}

}  // namespace plimsoll
