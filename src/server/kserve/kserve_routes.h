#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/byte_size.h"
#include "server/common/api_error.h"
#include "server/http/message.h"
#include "server/repository/repository.h"

namespace plimsoll {

struct KserveOptions {
  int64_t max_body_bytes = 64 * kMiB;  // of a compressed request, once it is inflated
  bool compresses_replies = false;     // of infer, where Accept-Encoding allows it
};

// Its texts last as long as the program.
struct KserveRoute {
  std::string_view label;      // "/v2/models/{model}/infer"
  std::string_view method;     // "GET" or "POST"; empty if it takes both
  bool is_probe = false;       // monitors call it all day, so it is neither counted nor logged
  bool is_work = false;        // it is refused while the server drains, and waited for
  bool changes_state = false;  // not everyone may call it
};

// The KServe v2 protocol over HTTP, with Triton's extensions. It outlives its replies.
class KserveRoutes {
 public:
  KserveRoutes(Runtime& runtime, Repository& repository, const KserveOptions& options);
  // Waits for the work that has begun.
  ~KserveRoutes();

  // Whether `path` is /v2 or under it.
  static bool owns(std::string_view path);
  // Null if there is none.
  static const KserveRoute* find(std::string_view path);
  static std::span<const KserveRoute> all();

  // For any path that it owns. Every failure, a wrong path or method too, comes as a reply.
  std::unique_ptr<http::Reply> answer(http::Request request, http::Waker wake);

  // Triton's {"error": "..."}, with the error's status and headers.
  static std::unique_ptr<http::Reply> error_reply(const ApiError& error);

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
