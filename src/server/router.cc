#include "server/router.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/ascii.h"
#include "engine/reports.h"
#include "server/absent_routes.h"
#include "server/common/api_error.h"
#include "server/model_cards.h"
#include "server/model_choice.h"
#include "server/status/page.h"

namespace plimsoll {
namespace {

constexpr std::string_view kModelFolder = "/v1/models/";

std::unique_ptr<http::Reply> refuse_method(const Route& route) {
  const ApiError error(
      405, fmt::format("{} takes only {} requests", route.path, fmt::join(route.methods, " and ")));
  http::ReplyHead head = error.head();
  head.headers.push_back({"Allow", fmt::format("{}", fmt::join(route.methods, ", "))});
  return http::whole_reply(std::move(head), error.body());
}

}  // namespace

Router::Router(const Tenants& tenants, const ServerOptions& options,
               const HttpMetrics& http_metrics)
    : tenants_(tenants),
      metrics_(tenants, http_metrics, options.triton_metrics),
      monitor_(tenants, options),
      workers_(tenants.runtime.workers()) {
  for (const NamedModel& model : tenants.models) {
    std::optional<ServedModel>& served = models_.emplace_back();
    if (model.engine != nullptr) served.emplace(*model.engine, model.names, options.api);
  }
  add_engine_routes();
  for (Route& route : routes_) route.needs_engine = true;
  add_server_routes();
  if (tenants.repository != nullptr) add_repository_routes(options.kserve);
}

void Router::add_engine_routes() {
  add_on_worker("/v1/chat/completions", Api::kChat);
  add_on_worker("/v1/completions", Api::kCompletions);
  add_on_worker("/tokenize", Api::kTokenize);
  add_on_worker("/detokenize", Api::kDetokenize);

  add_control("/pause", answer_pause);
  add_control("/resume", answer_resume);
  add_control("/reset_prefix_cache", answer_reset_prefix_cache);
  add_control("/reset_mm_cache", answer_reset_mm_cache);

  const int64_t created = std::time(nullptr);
  add_report("/v1/models", [=, this](auto&) { return models_json(tenants_.models, created); });
  add_report(fmt::format("{}{{model}}", kModelFolder), [=, this](const http::Request& request) {
    const std::string name = percent_decoded(request.path.substr(kModelFolder.size()));
    return model_json(name, tenants_.engine_of(name).plan(), created);
  });
  std::vector<std::string> infos;
  infos.reserve(tenants_.models.size());
  for (const NamedModel& model : tenants_.models) {
    infos.push_back(model.engine != nullptr ? model_info_json(*model.engine) : "");
  }
  add_report("/model_info", [infos = std::move(infos), this](http::Request& request) {
    return infos[tenants_.find_model(take_queried_model(request))];
  });
  add_report("/is_paused", [this](http::Request& request) {
    const bool is_paused = std::ranges::all_of(addressees_of(request).engines, &Engine::is_halted);
    return fmt::format(R"({{"is_paused":{}}})", is_paused);
  });
}

Addressees Router::addressees_of(http::Request& request) const {
  const std::optional<std::string> name = take_queried_model(request);
  if (!name) return {tenants_.engines(), tenants_.pipelines()};
  if (tenants_.models.empty()) refuse_without_engine("`model`");
  return {{&tenants_.engine_of(name)}};
}

const ServedModel& Router::model_for(http::Request& request) const {
  std::optional<std::string> name = take_queried_model(request);
  if (!name && models_.size() > 1) name = find_model_field(request.body);
  return models_[tenants_.find_model(name)].value();
}

void Router::add_server_routes() {
  add_control("/sleep", answer_sleep);
  add_control("/wake_up", answer_wake_up);
  add_report("/is_sleeping", [this](http::Request& request) {
    const std::optional<std::string> name = take_queried_model(request);
    return fmt::format(R"({{"is_sleeping":{}}})",
                       name ? tenants_.engine_of(name).is_halted() : tenants_.is_sleeping());
  });

  add_probe({"GET"}, "/health", [this] { return answer_health(); });
  add_probe({"GET", "POST"}, "/ping", [this] { return answer_health(); });
  add_probe({"GET"}, "/metrics", [this] { return metrics_.reply(); });
  add_probe({"GET"}, "/memory", [this] { return json_reply(tenants_.memory_json()); });
  add_probe({"GET"}, "/version",
            [] { return json_reply(R"({"version":")" PLIMSOLL_VERSION R"("})"); });
  add_probe({"GET"}, "/load", [this] {
    return json_reply(fmt::format(R"({{"server_load":{}}})", open_request_count()));
  });
  add_probe({"GET"}, "/", status::page_reply);
  routes_.push_back(
      {.methods = {"GET"},
       .path = "/status",
       .is_probe = true,
       .answer = [this](const auto& request, const auto&) { return monitor_.answer(request); }});
}

void Router::add_repository_routes(const KserveOptions& options) {
  kserve_.emplace(tenants_.runtime, *tenants_.repository, options);
  for (const KserveRoute& route : KserveRoutes::all()) {
    kserve_routes_.push_back({.methods = route.method.empty()
                                             ? std::vector<std::string>{"GET", "POST"}
                                             : std::vector{std::string(route.method)},
                              .path = std::string(route.label),
                              .is_probe = route.is_probe,
                              .is_work = route.is_work,
                              .changes_state = route.changes_state});
  }
  const auto charge = [pipelines = tenants_.pipelines()](int64_t bytes, std::string_view what) {
    return pipelines->charge_request(bytes, what);
  };
  kserve_body_rule_ = {options.max_body_bytes, charge, "--http-max-input-size"};
}

const Route* Router::find(std::string_view path) const {
  if (kserve_ && KserveRoutes::owns(path)) {
    const KserveRoute* const known = KserveRoutes::find(path);
    return known == nullptr ? nullptr : &kserve_routes_[known - KserveRoutes::all().data()];
  }
  const auto route = std::ranges::find_if(routes_, [&](const Route& candidate) {
    const std::string_view pattern = candidate.path;
    if (!pattern.ends_with('}')) return path == pattern;
    return path.starts_with(pattern.substr(0, pattern.find('{')));
  });
  return route == routes_.end() ? nullptr : &*route;
}

Router::ReplyPointer Router::answer(http::Request request, http::Waker wake) {
  const Route* const route = find(request.path);
  if (kserve_ && KserveRoutes::owns(request.path)) {
    const auto make_reply = [&] { return kserve_->answer(std::move(request), std::move(wake)); };
    return route != nullptr && route->is_work ? open_requests_.admit(make_reply) : make_reply();
  }
  if (route == nullptr) refuse_path(request.path);
  if (route->needs_engine && models_.empty()) refuse_without_engine(request.path);
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  if (std::ranges::count(route->methods, method) == 0) return refuse_method(*route);
  const auto make_reply = [&] { return route->answer(std::move(request), std::move(wake)); };
  return route->is_work ? open_requests_.admit(make_reply) : make_reply();
}

Router::ReplyPointer Router::error_reply(std::string_view path, const ApiError& error) {
  const bool is_kserve = KserveRoutes::owns(path) && !why_absent(path);
  return is_kserve ? KserveRoutes::error_reply(error) : error.reply();
}

const http::BodyRule* Router::body_rule(std::string_view path) const {
  return kserve_ && KserveRoutes::owns(path) ? &kserve_body_rule_ : nullptr;
}

void Router::start_draining() {
  open_requests_.start_draining();
  if (tenants_.repository != nullptr) tenants_.repository->start_draining();
  // Nobody can wake it any more.
  for (Engine* const engine : tenants_.engines()) engine->finish_held_requests();
}

void Router::add_on_worker(std::string path, Api api) {
  const auto make_reply = [this, api](http::Request request, const http::Waker& wake) {
    const ServedModel& model = model_for(request);
    try {
      if (models_.size() > 1) {  // from now on the body is that model's to pay for
        const int64_t bytes = std::exchange(request.body_charge, {}).bytes();
        request.body_charge = model.engine.charge_request(bytes, "the request body");
      }
      return answer_model_request(api, model, fetches_, std::move(request), wake);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kOverloaded) model.engine.summon();
      throw;
    }
  };
  routes_.push_back({.methods = {"POST"},
                     .path = std::move(path),
                     .is_work = true,
                     .answer = [this, make_reply](auto request, auto wake) {
                       return workers_.answer(std::move(request), std::move(wake), make_reply);
                     }});
}

void Router::add_control(std::string path, Control control) {
  routes_.push_back({.methods = {"POST"},
                     .path = std::move(path),
                     .is_work = true,
                     .changes_state = true,
                     .answer = [this, control](http::Request request, const auto&) {
                       const Addressees addressees = addressees_of(request);
                       return control(addressees, request);
                     }});
}

// Reports are small and quick, so they need neither a worker nor a charge of their own.
void Router::add_report(std::string path, std::function<std::string(http::Request&)> make_json) {
  routes_.push_back(
      {.methods = {"GET"},
       .path = std::move(path),
       .answer = [make_json = std::move(make_json)](http::Request request, const auto&) {
         return json_reply(make_json(request));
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
  const std::optional<std::string> problem = tenants_.health_problem();
  return problem ? ApiError(503, *problem).reply() : http::whole_reply({}, "");
}

// Always 404: on that, clients fall back to another API, while on 501 they try again.
void Router::refuse_path(std::string_view path) const {
  if (const std::optional<std::string_view> reason = why_absent(path)) {
    throw ApiError(404, fmt::format("Plimsoll lacks vLLM's route {:.100}: {}", path, *reason));
  }
  if (KserveRoutes::owns(path)) {
    throw ApiError(404, "no model repository is served; start the server with --model-repository");
  }
  std::vector<std::string_view> paths;
  for (const Route& route : routes_) {
    if (!route.needs_engine || !models_.empty()) paths.push_back(route.path);
  }
  if (kserve_) paths.emplace_back("and those under /v2");
  throw ApiError(404, fmt::format("there is no route {:.100}; the routes are {}", path,
                                  fmt::join(paths, ", ")));
}

}  // namespace plimsoll
