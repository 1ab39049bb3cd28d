#pragma once

// Reads the bodies of requests. Bad ones throw what the client should be told.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/kserve/request_body.h"
#include "server/repository/repository.h"

namespace plimsoll::kserve {

inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

// How a client wants the answer to its infer request.
struct ReplyStyle {
  std::string id;
  std::vector<bool> is_binary;  // for each output that it named
  bool is_binary_by_default = false;
  std::string ignored_fields;

  bool sends_binary(size_t output) const {
    return is_binary.empty() ? is_binary_by_default : is_binary[output];
  }
};

struct InferCall {
  InferRequest request;  // binary inputs point into the body, which it owns
  ReplyStyle style;
};

// Of a body that has tensors after its JSON.
std::optional<int64_t> json_length_of(const http::Request& request);

InferCall read_infer(const Repository& repository, ModelId model, std::shared_ptr<RequestBody> body,
                     std::optional<int64_t> json_bytes);

// Whether only the models that are ready are asked for.
bool read_index(RequestBody& body);
// The config that is to stand for the model's own, if there is one.
std::optional<std::string> read_load(RequestBody& body);
void read_unload(RequestBody& body);

}  // namespace plimsoll::kserve
