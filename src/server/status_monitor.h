#pragma once

#include <memory>

#include "server/http/message.h"
#include "server/server_options.h"

namespace plimsoll {
struct Tenants;
}

namespace plimsoll::status {

// Samples the server once a second, on a thread of its own, and gives the page its data. It only
// reads figures, so it neither wakes a model nor keeps one awake.
class Monitor {
 public:
  // `tenants` must outlive it.
  Monitor(const Tenants& tenants, const ServerOptions& options);
  ~Monitor();

  // GET /status.
  std::unique_ptr<http::Reply> answer(const http::Request& request);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll::status
