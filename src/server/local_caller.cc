#include "server/local_caller.h"

#include <arpa/inet.h>
#include <strings.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <string>

#include "server/common/api_error.h"

namespace plimsoll {
namespace {

// "[::1]:8000" gives "::1".
std::string name_in(std::string_view host_header) {
  if (host_header.starts_with('[')) {
    return std::string(host_header.substr(1, host_header.find(']') - 1));
  }
  return std::string(host_header.substr(0, host_header.find(':')));
}

bool names_this_machine(const std::string& name, const std::string& own_host) {
  std::array<char, HOST_NAME_MAX + 1> machine{};
  ::gethostname(machine.data(), HOST_NAME_MAX);
  for (const char* own : std::initializer_list<const char*>{"localhost", "::1", "::", "0.0.0.0",
                                                            own_host.c_str(), machine.data()}) {
    if (::strcasecmp(name.c_str(), own) == 0) return true;
  }
  in_addr address{};
  return ::inet_pton(AF_INET, name.c_str(), &address) == 1 &&
         ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

[[noreturn]] void refuse(const http::Request& request, std::string_view reason) {
  throw ApiError(403,
                 fmt::format("{} changes the server's state, so without --api-key only a program "
                             "on the server's machine may call it, at localhost; but {}",
                             request.path, reason));
}

}  // namespace

void require_local_caller(const http::Request& request, std::string_view own_host) {
  if (!request.is_from_loopback) refuse(request, "this request is not from a loopback address");
  if (request.header("origin")) refuse(request, "this request's Origin header marks a web page");
  for (const std::string_view name : {"forwarded", "x-forwarded-for", "x-real-ip"}) {
    if (!request.header(name)) continue;
    refuse(request, fmt::format("this request's {} header marks a proxy", name));
  }
  // A site can point its own name at 127.0.0.1.
  const std::optional<std::string_view> host = request.header("host");
  if (host && !names_this_machine(name_in(*host), std::string(own_host))) {
    refuse(request, fmt::format("this request's Host header is '{:.100}'", *host));
  }
}

}  // namespace plimsoll
