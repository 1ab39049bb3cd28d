#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/fetch_queue.h"
#include "server/metrics_page.h"
#include "server/model_routes.h"
#include "server/open_requests.h"
#include "server/server.h"
#include "server/worker_queue.h"

namespace plimsoll {

struct Route {
  std::vector<std::string> methods;
  std::string path;       // a last part in braces stands for any text
  bool is_probe = false;  // monitors call it all day, so it is neither counted nor logged
  bool is_work = false;   // it is refused while the server drains, and waited for
  bool changes_state = false;
  std::function<std::unique_ptr<http::Reply>(http::Request, http::Waker)> answer;
};

// The table of routes. Who may call them is the Gateway's matter.
class Router {
 public:
  Router(Runtime& runtime, Engine& engine, std::vector<std::string> model_names,
         const ServerOptions& options, const HttpMetrics& http_metrics);

  // Null if there is none.
  const Route* find(std::string_view path) const;
  // Throws what the client should be told.
  std::unique_ptr<http::Reply> answer(http::Request request, http::Waker wake);

  void start_draining();
  int open_request_count() const { return open_requests_.count(); }

 private:
  using ReplyPointer = std::unique_ptr<http::Reply>;

  void add_on_worker(std::string path, Api api);
  void add_control(std::string path, ReplyPointer (*control)(Engine&, const http::Request&));
  void add_report(std::string path, std::function<std::string()> make_json);
  void add_probe(std::vector<std::string> methods, std::string path,
                 std::function<ReplyPointer()> probe);
  ReplyPointer answer_health() const;
  [[noreturn]] void refuse_path(std::string_view path) const;

  const ServedModel model_;
  MetricsPage metrics_;
  OpenRequests open_requests_;
  FetchQueue fetches_;
  WorkerQueue workers_;
  std::vector<Route> routes_;
};

}  // namespace plimsoll
