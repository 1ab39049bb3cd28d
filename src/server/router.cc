#include "server/router.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "engine/reports.h"
#include "server/absent_routes.h"
#include "server/api_error.h"
#include "server/control_routes.h"
#include "server/model_cards.h"

namespace plimsoll {
namespace {

constexpr std::string_view kModelFolder = "/v1/models/";

std::unique_ptr<http::Reply> json_reply(std::string body) {
  return http::whole_reply({.content_type = kJsonContentType}, std::move(body));
}

std::unique_ptr<http::Reply> refuse_method(const Route& route) {
  const ApiError error(
      405, fmt::format("{} takes only {} requests", route.path, fmt::join(route.methods, " and ")));
  http::ReplyHead head = error.head();
  head.headers.push_back({"Allow", fmt::format("{}", fmt::join(route.methods, ", "))});
  return http::whole_reply(std::move(head), error.body());
}

}  // namespace

Router::Router(Runtime& runtime, Engine& engine, std::vector<std::string> model_names,
               const ServerOptions& options, const HttpMetrics& http_metrics)
    : model_{engine, std::move(model_names), options.api},
      metrics_(runtime, engine, http_metrics, model_.names.front()),
      workers_(runtime.workers()) {
  add_on_worker("/v1/chat/completions", Api::kChat);
  add_on_worker("/v1/completions", Api::kCompletions);
  add_on_worker("/tokenize", Api::kTokenize);
  add_on_worker("/detokenize", Api::kDetokenize);

  add_control("/sleep", answer_sleep);
  add_control("/wake_up", answer_wake_up);
  add_control("/pause", answer_pause);
  add_control("/resume", answer_resume);
  add_control("/reset_prefix_cache", answer_reset_prefix_cache);

  const int64_t created = std::time(nullptr);
  add_report("/v1/models",
             [=, this, &engine] { return models_json(model_.names, engine.plan(), created); });
  routes_.push_back({.methods = {"GET"},
                     .path = fmt::format("{}{{model}}", kModelFolder),
                     .answer = [=, this, &engine](const auto& request, const auto&) {
                       const std::string name =
                           http::percent_decoded(request.path.substr(kModelFolder.size()));
                       return json_reply(model_json(model_.names, name, engine.plan(), created));
                     }});
  add_report("/model_info", [info = model_info_json(engine)] { return info; });
  add_report("/is_sleeping",
             [&engine] { return fmt::format(R"({{"is_sleeping":{}}})", is_sleeping(engine)); });
  add_report("/is_paused",
             [&engine] { return fmt::format(R"({{"is_paused":{}}})", is_sleeping(engine)); });

  add_probe({"GET"}, "/health", [this] { return answer_health(); });
  add_probe({"GET", "POST"}, "/ping", [this] { return answer_health(); });
  add_probe({"GET"}, "/metrics", [this] { return metrics_.reply(); });
  add_probe({"GET"}, "/memory", [&] { return json_reply(memory_json(runtime, engine)); });
  add_probe({"GET"}, "/version",
            [] { return json_reply(R"({"version":")" PLIMSOLL_VERSION R"("})"); });
  add_probe({"GET"}, "/load", [this] {
    return json_reply(fmt::format(R"({{"server_load":{}}})", open_request_count()));
  });
}

const Route* Router::find(std::string_view path) const {
  const auto route = std::ranges::find_if(routes_, [&](const Route& candidate) {
    const std::string_view pattern = candidate.path;
    if (!pattern.ends_with('}')) return path == pattern;
    return path.starts_with(pattern.substr(0, pattern.find('{')));
  });
  return route == routes_.end() ? nullptr : &*route;
}

Router::ReplyPointer Router::answer(http::Request request, http::Waker wake) {
  const Route* const route = find(request.path);
  if (route == nullptr) refuse_path(request.path);
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  if (std::ranges::count(route->methods, method) == 0) return refuse_method(*route);
  const auto make_reply = [&] { return route->answer(std::move(request), std::move(wake)); };
  return route->is_work ? open_requests_.admit(make_reply) : make_reply();
}

void Router::start_draining() {
  open_requests_.start_draining();
  model_.engine.finish_held_requests();  // nobody can wake it any more
}

void Router::add_on_worker(std::string path, Api api) {
  const auto make_reply = [this, api](http::Request request, const http::Waker& wake) {
    return answer_model_request(api, model_, fetches_, std::move(request), wake);
  };
  routes_.push_back({.methods = {"POST"},
                     .path = std::move(path),
                     .is_work = true,
                     .answer = [this, make_reply](auto request, auto wake) {
                       return workers_.answer(std::move(request), std::move(wake), make_reply);
                     }});
}

void Router::add_control(std::string path, ReplyPointer (*control)(Engine&, const http::Request&)) {
  routes_.push_back({.methods = {"POST"},
                     .path = std::move(path),
                     .is_work = true,
                     .changes_state = true,
                     .answer = [this, control](const auto& request, const auto&) {
                       return control(model_.engine, request);
                     }});
}

// Reports are small and quick, so they need neither a worker nor a charge of their own.
void Router::add_report(std::string path, std::function<std::string()> make_json) {
  routes_.push_back({.methods = {"GET"},
                     .path = std::move(path),
                     .answer = [make_json = std::move(make_json)](const auto&, const auto&) {
                       return json_reply(make_json());
                     }});
}

void Router::add_probe(std::vector<std::string> methods, std::string path,
                       std::function<ReplyPointer()> probe) {
  routes_.push_back(
      {.methods = std::move(methods),
       .path = std::move(path),
       .is_probe = true,
       .answer = [probe = std::move(probe)](const auto&, const auto&) { return probe(); }});
}

Router::ReplyPointer Router::answer_health() const {
  open_requests_.check_not_draining();
  const std::optional<std::string> problem = model_.engine.health_problem();
  return problem ? ApiError(503, *problem).reply() : http::whole_reply({}, "");
}

// Always 404: on that, clients fall back to another API, while on 501 they try again.
void Router::refuse_path(std::string_view path) const {
  if (const std::optional<std::string_view> reason = why_absent(path)) {
    throw ApiError(404, fmt::format("Plimsoll lacks vLLM's route {:.100}: {}", path, *reason));
  }
  std::string message = fmt::format("there is no route {:.100}; the routes are", path);
  for (const Route& route : routes_) {
    message += fmt::format("{} {}", &route == routes_.data() ? "" : ",", route.path);
  }
  throw ApiError(404, message);
}

}  // namespace plimsoll
