#pragma once

#include <string_view>

#include "server/http/message.h"

namespace plimsoll {

// Throws a 403 that says why, unless the request comes straight from a program on this machine.
// A web page that is open here does not count. `own_host` is the name that the server listens on.
void require_local_caller(const http::Request& request, std::string_view own_host);

}  // namespace plimsoll
