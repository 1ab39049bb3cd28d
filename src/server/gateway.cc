#include "server/gateway.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "base/log.h"
#include "base/refusals.h"
#include "base/seconds.h"
#include "server/common/api_error.h"
#include "server/cors.h"
#include "server/local_caller.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kUnauthorized = 401;
constexpr int kClientLeft = 499;  // as proxies log it
constexpr size_t kMaxQuotedBytes = 128;

std::string tidy_root(std::string_view path) {
  const size_t first = path.find_first_not_of('/');
  if (first == std::string_view::npos) return "";
  return fmt::format("/{}", path.substr(first, path.find_last_not_of('/') + 1 - first));
}

uint64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

bool is_plain(char letter) {
  return letter >= ' ' && letter <= '~';
}

// A client's text must not steer the terminal that shows the log.
std::string for_log(std::string_view text) {
  std::string plain(text.substr(0, kMaxQuotedBytes));
  std::ranges::replace_if(plain, std::not_fn(is_plain), '?');
  return plain;
}

std::string_view method_label(const Route* route, std::string_view method) {
  if (method == "OPTIONS") return "OPTIONS";
  if (route == nullptr) return "other";
  const auto known = std::ranges::find(route->methods, method);
  return known == route->methods.end() ? std::string_view("other") : *known;
}

}  // namespace

// Adds the headers that all replies have, and accounts for the exchange when it is over.
class Gateway::WatchedReply final : public http::Reply {
 public:
  WatchedReply(Gateway& gateway, const http::Request& request)
      : gateway_(gateway), id_(gateway.id_of(request)), origin_(request.header("origin")) {
    const Route* const route = gateway.router_.find(gateway.route_path(request));
    is_probe_ = route != nullptr && route->is_probe;
    exchange_ = {.route = route != nullptr ? std::string_view(route->path) : "none",
                 .method = method_label(route, request.method),
                 .status = kClientLeft,
                 .request_bytes = std::ssize(request.body)};
    if (gateway.options_.logs_requests) title_ = for_log(request.method + " " + request.path);
  }

  ~WatchedReply() override {
    reply.reset();
    if (is_probe_ && exchange_.status != kUnauthorized) return;
    exchange_.seconds = seconds_since(start_);
    try {
      record();
    } catch (const std::exception& error) {
      log_warning("request {} is not counted: {}", id_, cause_of(error));
    }
  }

  std::optional<http::ReplyHead> head() override {
    std::optional<http::ReplyHead> head = reply->head();
    if (!head) return head;
    exchange_.status = head->status;
    head->headers.push_back({"X-Request-Id", id_});
    if (origin_) add_cors_headers(gateway_.options_.cors, *origin_, *head);
    return head;
  }

  http::Piece pull() override {
    const http::Piece piece = reply->pull();
    exchange_.reply_bytes += std::ssize(piece.bytes);
    has_ended_ = piece.next == http::Flow::kEnd;
    return piece;
  }

  void interrupt(const Error& reason) override { reply->interrupt(reason); }
  bool needs_polling() const override { return reply->needs_polling(); }

  std::unique_ptr<http::Reply> reply;

 private:
  void record() {
    gateway_.metrics_.record(exchange_);
    if (!gateway_.options_.logs_requests) return;
    log_info("{} {} in {:.3f} s, {} bytes in, {} out, id {}{}", title_, exchange_.status,
             exchange_.seconds, exchange_.request_bytes, exchange_.reply_bytes, id_,
             has_ended_ ? "" : "; the client left");
  }

  Gateway& gateway_;
  const Clock::time_point start_ = Clock::now();
  const std::string id_;
  const std::optional<std::string> origin_;
  std::string title_;
  Exchange exchange_;
  bool is_probe_ = false;
  bool has_ended_ = false;
};

Gateway::Gateway(const ServerOptions& options, Router& router, HttpMetrics& metrics)
    : options_(options),
      router_(router),
      metrics_(metrics),
      keys_(options.api_keys),
      root_path_(tidy_root(options.root_path)),
      id_prefix_(random_number()) {}

void Gateway::check_head(const http::Request& request) {
  if (!keys_.has_keys()) return;
  const std::string_view path = route_path(request);
  // With a body, these would let anyone take memory.
  const bool is_open = path == "/" || path == "/health" || path == "/v2/health/live" ||
                       path == "/v2/health/ready" || is_preflight(request);
  if ((is_open && !request.has_body) || keys_.carries_key(request)) return;
  throw http::Refusal(kUnauthorized, "Unauthorized");
}

const http::BodyRule* Gateway::body_rule(const http::Request& request) {
  return router_.body_rule(route_path(request));
}

std::unique_ptr<http::Reply> Gateway::answer(http::Request request, http::Waker wake) {
  auto watched = std::make_unique<WatchedReply>(*this, request);
  const std::string path(route_path(request));
  try {
    watched->reply = pass_on(std::move(request), std::move(wake));
  } catch (const std::exception& error) {
    watched->reply = Router::error_reply(path, ApiError::from(error));
  }
  return watched;
}

std::unique_ptr<http::Reply> Gateway::refuse(const http::Request& request,
                                             const http::Refusal& refusal) {
  auto watched = std::make_unique<WatchedReply>(*this, request);
  watched->reply =
      refusal.status() == kUnauthorized
          ? http::whole_reply({kUnauthorized, kJsonContentType, {{"WWW-Authenticate", "Bearer"}}},
                              R"({"error":"Unauthorized"})")
          : Router::error_reply(route_path(request), ApiError(refusal.status(), refusal.what()));
  return watched;
}

std::string_view Gateway::route_path(const http::Request& request) const {
  std::string_view path = request.path;
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  if (!root_path_.empty() && path == root_path_ && router_.find(path) == nullptr) return "/";
  // A proxy may have cut the root off already, and a root of /v1 also starts routes.
  if (router_.find(path) == nullptr && path.starts_with(root_path_) &&
      path.substr(root_path_.size()).starts_with('/')) {
    path.remove_prefix(root_path_.size());
  }
  return path;
}

std::string Gateway::id_of(const http::Request& request) {
  const std::string_view own = request.header("x-request-id").value_or("");
  if (!own.empty() && own.size() <= kMaxQuotedBytes && std::ranges::all_of(own, is_plain)) {
    return std::string(own);
  }
  return fmt::format("{:016x}{:016x}", id_prefix_, ++id_count_);
}

std::unique_ptr<http::Reply> Gateway::pass_on(http::Request request, http::Waker wake) {
  if (is_preflight(request)) return answer_preflight(options_.cors, request);
  request.path = std::string(route_path(request));
  const Route* const route = router_.find(request.path);
  // Where there are keys, check_head() has seen one.
  if (route != nullptr && route->changes_state && !keys_.has_keys()) {
    require_local_caller(request, options_.host);
  }
  return router_.answer(std::move(request), std::move(wake));
}

}  // namespace plimsoll
