#pragma once

// The system calls behind the server. No call blocks.

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace plimsoll::http {

// The flags that errors point to.
struct ListenerFlags {
  std::string_view host = "--host";
  std::string_view port = "--port";
};

// A listening socket.
class Listener {
 public:
  // Throws an Error that says what is wrong with the host or the port.
  Listener(const std::string& host, int port, const ListenerFlags& flags = {});
  // A Unix socket. It replaces the file of one that nobody listens on, and removes its own.
  explicit Listener(const std::string& path);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int descriptor() const { return descriptor_; }
  int port() const;  // 0 for a Unix socket

  // A new connection's descriptor, or -1 with errno set.
  int accept() const;

 private:
  int descriptor_ = -1;
  std::string path_;
  ino_t inode_ = 0;
};

// Raises the soft limit on open files to the hard one.
void raise_open_file_limit();

// What has arrived, in `buffer`; possibly nothing yet. No value once the peer has closed.
std::optional<std::string_view> receive_some(int socket, std::span<char> buffer);

// Drops from the front of `parts` what the socket takes. False once the peer is gone.
bool send_some(int socket, std::span<std::string_view> parts);

// Whether the peer has closed, even behind bytes that are not read yet.
bool peer_has_closed(int socket);

// True for a Unix socket too.
bool peer_is_loopback(int socket);

void end_sending(int socket);

}  // namespace plimsoll::http
