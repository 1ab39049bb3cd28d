#pragma once

// The routes that change the tenants' state. They return at once, with a Reply that comes when the
// work is done, or throw what the client should be told.

#include <memory>

#include "server/http/message.h"
#include "server/tenants.h"

namespace plimsoll {

// Whom an order is for.
struct Addressees {
  std::vector<Engine*> engines;
  PipelineService* pipelines = nullptr;
};

std::unique_ptr<http::Reply> answer_sleep(const Addressees& to, const http::Request& request);
std::unique_ptr<http::Reply> answer_wake_up(const Addressees& to, const http::Request& request);

// These need an engine.
std::unique_ptr<http::Reply> answer_pause(const Addressees& to, const http::Request& request);
std::unique_ptr<http::Reply> answer_resume(const Addressees& to, const http::Request& request);
std::unique_ptr<http::Reply> answer_reset_prefix_cache(const Addressees& to,
                                                       const http::Request& request);
std::unique_ptr<http::Reply> answer_reset_mm_cache(const Addressees& to,
                                                   const http::Request& request);

}  // namespace plimsoll
