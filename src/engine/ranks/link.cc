#include "engine/ranks/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace plimsoll::ranks {

Link::~Link() {
  ::close(descriptor_);
}

void Link::send(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw BrokenLink();
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

void Link::receive(std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::recv(descriptor_, bytes.data(), bytes.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) throw BrokenLink();
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

Kind Link::receive(Body& body) const {
  const auto fill = [&](std::span<std::byte> run) { receive(run); };
  Kind kind{};
  decode(kind, fill);
  decode(body.bytes, fill);
  return kind;
}

bool Link::has_news_within(std::chrono::microseconds time) const {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(time);
  const timespec timeout{seconds.count(), std::chrono::nanoseconds(time - seconds).count()};
  pollfd watched{descriptor_, POLLIN, 0};
  return ::ppoll(&watched, 1, &timeout, nullptr) > 0;
}

}  // namespace plimsoll::ranks
