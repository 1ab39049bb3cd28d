#include "server/cors.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

#include "server/common/api_error.h"

namespace plimsoll {
namespace {

bool lists(const std::vector<std::string>& allowed, std::string_view name) {
  return std::ranges::any_of(allowed, [&](const std::string& entry) {
    return entry == "*" || (entry.size() == name.size() &&
                            ::strncasecmp(entry.data(), name.data(), name.size()) == 0);
  });
}

void require_listed(const std::vector<std::string>& allowed, std::string_view name,
                    std::string_view flag) {
  if (lists(allowed, name)) return;
  throw ApiError(400, fmt::format("'{:.100}' is not among the server's {}", name, flag));
}

void require_allowed_headers(const CorsOptions& cors, std::string_view names) {
  static const std::vector<std::string> always_allowed = {"accept", "accept-language",
                                                          "content-language", "content-type"};
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find_first_of(", \t"));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    if (name.empty() || lists(always_allowed, name)) continue;
    require_listed(cors.headers, name, "--allowed-headers");
  }
}

}  // namespace

bool is_preflight(const http::Request& request) {
  return request.method == "OPTIONS" && request.header("origin") &&
         request.header("access-control-request-method");
}

std::unique_ptr<http::Reply> answer_preflight(const CorsOptions& cors,
                                              const http::Request& request) {
  const std::string_view method = *request.header("access-control-request-method");
  const std::string_view headers = request.header("access-control-request-headers").value_or("");
  require_listed(cors.origins, *request.header("origin"), "--allowed-origins");
  require_listed(cors.methods, method, "--allowed-methods");
  require_allowed_headers(cors, headers);
  http::ReplyHead head{.headers = {{"Access-Control-Allow-Methods", std::string(method)},
                                   {"Access-Control-Max-Age", "600"}}};
  // By name, since a "*" would not cover Authorization.
  if (!headers.empty()) {
    head.headers.push_back({"Access-Control-Allow-Headers", std::string(headers)});
  }
  return http::whole_reply(std::move(head), "");
}

void add_cors_headers(const CorsOptions& cors, std::string_view origin, http::ReplyHead& head) {
  std::string own_headers;
  for (const http::Header& header : head.headers) {
    if (header.name.starts_with("Access-Control-")) continue;
    own_headers.append(own_headers.empty() ? "" : ", ").append(header.name);
  }
  head.headers.push_back({"Vary", "Origin"});
  if (!lists(cors.origins, origin)) return;
  // Browsers refuse a "*" on a request with credentials.
  const bool is_for_all = !cors.allows_credentials && std::ranges::count(cors.origins, "*") > 0;
  head.headers.push_back({"Access-Control-Allow-Origin", std::string(is_for_all ? "*" : origin)});
  head.headers.push_back({"Access-Control-Expose-Headers", std::move(own_headers)});
  if (cors.allows_credentials) head.headers.push_back({"Access-Control-Allow-Credentials", "true"});
}

}  // namespace plimsoll
