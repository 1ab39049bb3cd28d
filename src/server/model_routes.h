#pragma once

// The routes that parse a body, render and tokenize. They run on a worker.

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/api_options.h"
#include "server/api_request.h"
#include "server/http/message.h"

namespace plimsoll {

struct ServedModel {
  Engine& engine;
  std::vector<std::string> names;  // replies carry the first
  ApiOptions options;
  mutable IgnoredFieldLog ignored_field_log{};
  mutable std::atomic<bool> has_warned_of_dropping = false;
};

// Throws what the client should be told.
std::unique_ptr<http::Reply> answer_model_request(Api api, const ServedModel& model,
                                                  http::Request request, const http::Waker& wake);

}  // namespace plimsoll
