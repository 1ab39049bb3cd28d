#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/http_metrics.h"
#include "server/key_check.h"
#include "server/router.h"

namespace plimsoll {

// What every request passes on its way to a route and back: the root path, the key, the guard on
// the server's state, CORS, its id, the counters and the log.
class Gateway final : public http::Handler {
 public:
  // All three must outlive it.
  Gateway(const ServerOptions& options, Router& router, HttpMetrics& metrics);

  void check_head(const http::Request& request) override;
  const http::BodyRule* body_rule(const http::Request& request) override;
  std::unique_ptr<http::Reply> answer(http::Request request, http::Waker wake) override;
  std::unique_ptr<http::Reply> refuse(const http::Request& request,
                                      const http::Refusal& refusal) override;

 private:
  class WatchedReply;

  std::string_view route_path(const http::Request& request) const;
  std::string id_of(const http::Request& request);
  std::unique_ptr<http::Reply> pass_on(http::Request request, http::Waker wake);

  const ServerOptions& options_;
  Router& router_;
  HttpMetrics& metrics_;
  const KeyCheck keys_;
  const std::string root_path_;  // empty, or with a slash in front and none behind
  const uint64_t id_prefix_;
  std::atomic<uint64_t> id_count_ = 0;
};

}  // namespace plimsoll
