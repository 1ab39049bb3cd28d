#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "base/error.h"

namespace plimsoll::http {

struct Received {
  int status = 0;  // 0: the connection ended first
  std::string head;
  std::string body;
};

// A blocking client on loopback that sends exactly what it is told.
class Client {
 public:
  Client() : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 20};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    ::setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  }
  explicit Client(int port) : Client() { connect(port); }
  Client(const Client&) = delete;
  ~Client() { close(); }

  void connect(int port) const {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    PLIMSOLL_CHECK(
        ::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  }

  void close() {
    if (socket_ >= 0) ::close(socket_);
    socket_ = -1;
  }

  bool send(std::string_view bytes) const {
    return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  Received receive_head() {
    Received reply{.head = take_through("\r\n\r\n")};
    if (!reply.head.empty()) reply.status = std::stoi(reply.head.substr(9, 3));
    return reply;
  }

  // Empty for the last one.
  std::string receive_chunk() {
    const size_t size = std::stoul(take_through("\r\n"), nullptr, 16);
    return take(size + 2).substr(0, size);
  }

  Received receive() {
    Received reply = receive_head();
    if (const size_t at = reply.head.find("Content-Length: "); at != std::string::npos) {
      reply.body = take(std::stoul(reply.head.substr(at + 16)));
    } else if (reply.head.find("Transfer-Encoding: chunked") != std::string::npos) {
      for (std::string chunk; !(chunk = receive_chunk()).empty();) reply.body += chunk;
    } else {
      reply.body = take(std::string::npos);
    }
    return reply;
  }

  Received ask(std::string_view request) {
    send(request);
    return receive();
  }

  // Waits for the server to close, which must be the next thing that it does.
  bool is_closed() const {
    char byte = 0;
    return held_.empty() && ::recv(socket_, &byte, 1, 0) == 0;
  }

 private:
  bool read_more() {
    char bytes[16384];
    const ssize_t count = ::recv(socket_, bytes, sizeof bytes, 0);
    if (count > 0) held_.append(bytes, count);
    return count > 0;
  }

  std::string take(size_t size) {
    while (held_.size() < size && read_more()) {
    }
    std::string taken = held_.substr(0, size);
    held_.erase(0, size);
    return taken;
  }

  std::string take_through(std::string_view end) {
    while (held_.find(end) == std::string::npos) {
      if (!read_more()) return "";
    }
    return take(held_.find(end) + end.size());
  }

  int socket_;
  std::string held_;
};

}  // namespace plimsoll::http
