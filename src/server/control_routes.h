#pragma once

// The routes that change the engine's state. They return at once, with a Reply that comes when the
// engine has done the work, or throw what the client should be told.

#include <memory>

#include "engine/engine.h"
#include "server/http/message.h"

namespace plimsoll {

std::unique_ptr<http::Reply> answer_sleep(Engine& engine, const http::Request& request);
std::unique_ptr<http::Reply> answer_wake_up(Engine& engine, const http::Request& request);
std::unique_ptr<http::Reply> answer_pause(Engine& engine, const http::Request& request);
std::unique_ptr<http::Reply> answer_resume(Engine& engine, const http::Request& request);
std::unique_ptr<http::Reply> answer_reset_prefix_cache(Engine& engine,
                                                       const http::Request& request);

// A pause counts, since it is sleep at level 0.
bool is_sleeping(const Engine& engine);

}  // namespace plimsoll
