#include "server/http/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"

namespace plimsoll::http {
namespace {

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

// -1 with errno set on failure.
int listen_at(const addrinfo& address) {
  const int socket = ::socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (socket < 0) return -1;
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (::bind(socket, address.ai_addr, address.ai_addrlen) == 0 &&
      ::listen(socket, SOMAXCONN) == 0) {
    return socket;
  }
  const int cause = errno;
  ::close(socket);
  errno = cause;
  return -1;
}

[[noreturn]] void fail_to_listen(const std::string& host, int port, const ListenerFlags& flags,
                                 int cause) {
  const std::string what = fmt::format("cannot listen on {} port {}", host, port);
  if (cause == EADDRINUSE) {
    fail(ErrorKind::kUnavailable,
         "{}: the port is already in use\n  stop the program that holds it, or choose another "
         "with {}",
         what, flags.port);
  }
  if (cause == EADDRNOTAVAIL) {
    fail_input("{}: no interface of this machine has that address\n  try {} 127.0.0.1", what,
               flags.host);
  }
  if (cause == EACCES)
    fail_input("{}: permission denied\n  choose a {} above 1023", what, flags.port);
  fail(ErrorKind::kUnavailable, "{}: {}", what, std::generic_category().message(cause));
}

// A server that was killed leaves its socket's file behind.
void remove_if_stale(const std::string& path, const addrinfo& address) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) {
    fail_input("cannot listen on {}: it exists, and is not a socket\n  choose another --uds", path);
  }
  const int probe = ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const bool is_stale =
      ::connect(probe, address.ai_addr, address.ai_addrlen) != 0 && errno == ECONNREFUSED;
  ::close(probe);
  if (!is_stale) {
    fail_input(
        "cannot listen on {}: the socket is already in use\n  stop the program that holds it, or "
        "choose another --uds",
        path);
  }
  ::unlink(path.c_str());
}

// 0 if there is no such file.
ino_t inode_of(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

bool is_transient(int cause) {
  return cause == EAGAIN || cause == EINTR;
}

}  // namespace

Listener::Listener(const std::string& host, int port, const ListenerFlags& flags) {
  if (port < 0 || port > 65535) fail_input("{} must be from 0 to 65535, not {}", flags.port, port);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    fail_input("cannot listen on host '{}': {}\n  give {} an address such as 127.0.0.1", host,
               ::gai_strerror(code), flags.host);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
  int cause = 0;
  // A busy port ends the search: on another of the name's addresses, clients would miss us.
  for (const addrinfo* at = found; at != nullptr && cause != EADDRINUSE; at = at->ai_next) {
    descriptor_ = listen_at(*at);
    if (descriptor_ >= 0) return;
    cause = errno;
  }
  fail_to_listen(host, port, flags, cause);
}

Listener::Listener(const std::string& path) : path_(path) {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path.size() >= sizeof name.sun_path) {
    fail_input("--uds has {} bytes, but a socket's path can have at most {}", path.size(),
               sizeof name.sun_path - 1);
  }
  path.copy(name.sun_path, path.size());
  const addrinfo address{.ai_family = AF_UNIX,
                         .ai_addrlen = sizeof name,
                         .ai_addr = reinterpret_cast<sockaddr*>(&name)};
  remove_if_stale(path, address);
  descriptor_ = listen_at(address);
  if (descriptor_ < 0) {
    fail_input("cannot listen on {}: {}", path, std::generic_category().message(errno));
  }
  inode_ = inode_of(path);
}

Listener::~Listener() {
  // Another server may have taken the path since.
  if (!path_.empty() && inode_of(path_) == inode_) ::unlink(path_.c_str());
  ::close(descriptor_);
}

int Listener::port() const {
  if (!path_.empty()) return 0;
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  PLIMSOLL_CHECK(::getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.ss_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(&address)->sin6_port
                                             : reinterpret_cast<sockaddr_in*>(&address)->sin_port);
}

int Listener::accept() const {
  const int socket = ::accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) return -1;
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // Otherwise the kernel queues megabytes for each slow client, and a control group counts them.
  set_option(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 128 << 10);
  return socket;
}

void raise_open_file_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

std::optional<std::string_view> receive_some(int socket, std::span<char> buffer) {
  const ssize_t count = ::recv(socket, buffer.data(), buffer.size(), 0);
  if (count > 0) return std::string_view(buffer.data(), count);
  if (count < 0 && is_transient(errno)) return std::string_view();
  return std::nullopt;
}

bool send_some(int socket, std::span<std::string_view> parts) {
  std::array<iovec, 128> vectors;
  msghdr message{.msg_iov = vectors.data(), .msg_iovlen = std::min(parts.size(), vectors.size())};
  for (size_t at = 0; at < message.msg_iovlen; ++at) {
    vectors[at] = {const_cast<char*>(parts[at].data()), parts[at].size()};
  }
  const ssize_t count = ::sendmsg(socket, &message, MSG_NOSIGNAL);
  if (count < 0) return is_transient(errno);
  size_t left = count;
  for (std::string_view& part : parts) {
    const size_t taken = std::min(left, part.size());
    part.remove_prefix(taken);
    left -= taken;
  }
  return true;
}

bool peer_has_closed(int socket) {
  pollfd query{.fd = socket, .events = POLLRDHUP};
  return ::poll(&query, 1, 0) > 0;
}

bool peer_is_loopback(int socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  if (::getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return false;
  if (peer.ss_family == AF_UNIX) return true;
  if (peer.ss_family == AF_INET) {
    return ntohl(reinterpret_cast<sockaddr_in*>(&peer)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& address = reinterpret_cast<sockaddr_in6*>(&peer)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

void end_sending(int socket) {
  ::shutdown(socket, SHUT_WR);
}

}  // namespace plimsoll::http
