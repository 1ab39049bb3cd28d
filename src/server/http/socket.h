#pragma once

// The system calls behind the server. No call blocks.

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace plimsoll::http {

// A listening TCP socket.
class Listener {
 public:
  // Throws an Error that says what is wrong with the host or the port.
  Listener(const std::string& host, int port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int descriptor() const { return descriptor_; }
  int port() const;

  // A new connection's descriptor, or -1 with errno set.
  int accept() const;

 private:
  int descriptor_ = -1;
};

// Raises the soft limit on open files to the hard one.
void raise_open_file_limit();

// What has arrived, in `buffer`; possibly nothing yet. No value once the peer has closed.
std::optional<std::string_view> receive_some(int socket, std::span<char> buffer);

// Drops from the front of `parts` what the socket takes. False once the peer is gone.
bool send_some(int socket, std::span<std::string_view> parts);

// Whether the peer has closed, even behind bytes that are not read yet.
bool peer_has_closed(int socket);

bool peer_is_loopback(int socket);

void end_sending(int socket);

}  // namespace plimsoll::http
