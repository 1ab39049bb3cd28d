#pragma once

// The routes that parse a body, render and tokenize. They run on a worker.

#include <memory>

#include "server/api_request.h"
#include "server/fetch_queue.h"
#include "server/http/message.h"
#include "server/served_model.h"

namespace plimsoll {

// Throws what the client should be told.
std::unique_ptr<http::Reply> answer_model_request(Api api, const ServedModel& model,
                                                  FetchQueue& fetches, http::Request request,
                                                  const http::Waker& wake);

}  // namespace plimsoll
