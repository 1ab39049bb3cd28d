#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/common/api_error.h"
#include "server/common/worker_queue.h"
#include "server/control_routes.h"
#include "server/fetch_queue.h"
#include "server/metrics_page.h"
#include "server/model_routes.h"
#include "server/open_requests.h"
#include "server/server.h"
#include "server/status_monitor.h"

namespace plimsoll {

struct Route {
  std::vector<std::string> methods;
  std::string path;       // a last part in braces stands for any text
  bool is_probe = false;  // monitors call it all day, so it is neither counted nor logged
  bool is_work = false;   // it is refused while the server drains, and waited for
  bool changes_state = false;
  bool needs_engine = false;
  std::function<std::unique_ptr<http::Reply>(http::Request, http::Waker)> answer;
};

// The table of routes. Who may call them is the Gateway's matter.
class Router {
 public:
  // `tenants` and `http_metrics` must outlive it.
  Router(const Tenants& tenants, const ServerOptions& options, const HttpMetrics& http_metrics);

  // Null if there is none.
  const Route* find(std::string_view path) const;
  // Throws what the client should be told.
  std::unique_ptr<http::Reply> answer(http::Request request, http::Waker wake);
  // In the shape that the path's clients read.
  static std::unique_ptr<http::Reply> error_reply(std::string_view path, const ApiError& error);
  // Null for the server's own.
  const http::BodyRule* body_rule(std::string_view path) const;

  void start_draining();
  int open_request_count() const { return open_requests_.count(); }

 private:
  using ReplyPointer = std::unique_ptr<http::Reply>;

  using Control = ReplyPointer (*)(const Addressees&, const http::Request&);

  void add_engine_routes();
  void add_server_routes();
  void add_repository_routes(const KserveOptions& options);
  void add_on_worker(std::string path, Api api);
  void add_control(std::string path, Control control);
  void add_report(std::string path, std::function<std::string(http::Request&)> make_json);
  void add_probe(std::vector<std::string> methods, std::string path,
                 std::function<ReplyPointer()> probe);
  // The one that the query names, or all.
  Addressees addressees_of(http::Request& request) const;
  const ServedModel& model_for(http::Request& request) const;
  ReplyPointer answer_health() const;
  [[noreturn]] void refuse_path(std::string_view path) const;

  const Tenants& tenants_;
  std::deque<std::optional<ServedModel>> models_;  // as the tenants list them
  MetricsPage metrics_;
  status::Monitor monitor_;
  OpenRequests open_requests_;
  FetchQueue fetches_;
  WorkerQueue workers_;
  std::vector<Route> routes_;
  std::optional<KserveRoutes> kserve_;
  std::vector<Route> kserve_routes_;  // it answers them itself
  http::BodyRule kserve_body_rule_;
};

}  // namespace plimsoll
