#include "server/kserve/request_body.h"

#include <utility>

#include "base/byte_size.h"
#include "base/json.h"
#include "server/common/json_shape.h"
#include "server/kserve/compression.h"

namespace plimsoll::kserve {

RequestBody::RequestBody(const PipelineService& service, http::Request& request, int64_t max_bytes)
    : service_(service),
      charge_(std::move(request.body_charge)),
      sent_(std::move(request.body)),
      bytes_(sent_) {
  if (!is_compressed(request) || sent_.empty()) return;
  charge(kInflaterBytes, "inflating the request body");
  const std::span<char> inflated =
      allocate(inflated_bytes(sent_, max_bytes), "the inflated request body");
  inflate_into(sent_, inflated);
  bytes_ = {inflated.data(), inflated.size()};
  const int64_t freed_bytes = std::ssize(sent_) + kInflaterBytes;
  std::string().swap(sent_);
  PLIMSOLL_CHECK(charge_.try_resize(charge_.bytes() - freed_bytes));
}

bool RequestBody::is_quick(const http::Request& request, int64_t json_bytes) {
  return json_bytes <= 4 * kKiB && !is_compressed(request);
}

void RequestBody::charge(int64_t bytes, std::string_view what) {
  if (charge_.bytes() == 0) {
    charge_ = service_.charge_request(bytes, what);
  } else {
    service_.grow_request_charge(charge_, charge_.bytes() + bytes, what);
  }
}

std::span<char> RequestBody::allocate(int64_t bytes, std::string_view what) {
  if (bytes == 0) return {};
  charge(HostBuffer::bytes_for(bytes), what);
  return buffers_.emplace_back(bytes).as<char>().first(bytes);
}

Json RequestBody::parse_object(std::string_view text) {
  const JsonShape shape = measure_json(text);
  charge(shape.tree_bytes() + shape.parser_bytes(), "the request's JSON");
  Json tree = parse_json(text, "the request body");
  if (!tree.is_object()) fail_input("the request body must be a JSON object");
  return tree;
}

}  // namespace plimsoll::kserve
