#pragma once

#include <sys/socket.h>

namespace plimsoll::image {

// Whether it belongs to the internet at large, rather than to this machine, a private network or a
// reserved range. An IPv6 address that carries an IPv4 one is judged by that.
bool is_public_address(const sockaddr& address);

}  // namespace plimsoll::image
