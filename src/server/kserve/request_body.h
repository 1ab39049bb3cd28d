#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "engine/pipelines/pipeline_service.h"
#include "memory/host_memory.h"
#include "server/http/message.h"

namespace plimsoll::kserve {

// A request's body and all that is made of it, under one charge. So a request whose parts can never
// fit together is told so, instead of being asked to try again.
class RequestBody {
 public:
  // Takes the request's body, and undoes its Content-Encoding.
  RequestBody(const PipelineService& service, http::Request& request, int64_t max_bytes);

  // Whether an I/O thread may make one, and parse `json_bytes` of it.
  static bool is_quick(const http::Request& request, int64_t json_bytes);

  std::string_view bytes() const { return bytes_; }

  // Zeros, which last as long as this.
  std::span<char> allocate(int64_t bytes, std::string_view what);
  // The tree stays charged for as long as this lasts.
  Json parse_object(std::string_view text);

 private:
  void charge(int64_t bytes, std::string_view what);

  const PipelineService& service_;
  Reservation charge_;
  std::string sent_;
  std::deque<HostBuffer> buffers_;
  std::string_view bytes_;
};

}  // namespace plimsoll::kserve
