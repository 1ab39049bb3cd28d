#pragma once

#include <memory>
#include <string_view>

#include "server/http/message.h"
#include "server/server.h"

namespace plimsoll {

// Whether a browser is asking for leave to send a request. It sends no key with that.
bool is_preflight(const http::Request& request);

// Grants what the preflight asks for, or throws a 400 that names the flag in the way.
std::unique_ptr<http::Reply> answer_preflight(const CorsOptions& cors,
                                              const http::Request& request);

// Lets a page from `origin`, if it is allowed, read the reply and all of its headers.
void add_cors_headers(const CorsOptions& cors, std::string_view origin, http::ReplyHead& head);

}  // namespace plimsoll
