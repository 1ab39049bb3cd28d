#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "memory/ledger.h"

namespace plimsoll::http {

struct Request {
  std::string method;
  std::string path;
  std::string query;         // what follows "?", undecoded
  std::string header_lines;  // "name:value\n" for each, with names in lower case
  Reservation body_charge;   // of 0 bytes, and not to be resized, when there is no body
  std::string body;
  bool has_body = false;          // known from the head
  bool is_from_loopback = false;  // or through a Unix socket

  std::optional<std::string_view> header(std::string_view lower_case_name) const;
};

struct Header {
  std::string name;
  std::string value;
};

struct ReplyHead {
  int status = 200;
  std::string content_type;
  std::vector<Header> headers;
  std::optional<int64_t> body_bytes;  // what the pieces will add up to, if that is known
};

enum class Flow {
  kMore,  // pull again
  kWait,  // pull again after the next wake
  kEnd,
};

struct Piece {
  std::string_view bytes;  // the Reply's own, until it is pulled again; may be empty
  Flow next = Flow::kEnd;
};

// An answer in the making. Its connection pulls it only when the socket has taken the last piece,
// and destroys it as soon as the client leaves. Every call comes from one I/O thread, so none may
// block; calls may come without a wake. A body of one piece, or of known size, gets a
// Content-Length; others are chunked.
class Reply {
 public:
  virtual ~Reply() = default;

  // Nothing until the status is known. Not called again once it has given a head.
  virtual std::optional<ReplyHead> head() = 0;
  virtual Piece pull() = 0;
  // Asks it to end now, and to give the client the reason if it can.
  virtual void interrupt(const Error& /*reason*/) {}
  // True while it waits for something that cannot wake it. It is then asked every few milliseconds.
  virtual bool needs_polling() const { return false; }
};

// Tells a connection that its Reply has news. Quick, for any thread, and harmless once the
// connection or the server is gone.
using Waker = std::function<void()>;

std::unique_ptr<Reply> whole_reply(ReplyHead head, std::string body);

// Throws kOverloaded or kDoesNotFit, naming `what`, when the bytes cannot be had.
using ChargeFunction = std::function<Reservation(int64_t bytes, std::string_view what)>;

// What a route has in place of the server's own limit and funds.
struct BodyRule {
  int64_t max_bytes = 0;
  ChargeFunction charge;
  std::string_view flag;  // that raises the limit
};

// Appends within the capacity. A large body's fresh pages are made resident many at a time, which
// costs far less than a fault for each.
void append_to_body(std::string& body, std::string_view bytes);

// Why a request is not read to its end.
class Refusal : public std::runtime_error {
 public:
  Refusal(int status, const std::string& message) : std::runtime_error(message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

// What a server does with requests. Called from all I/O threads at once; it must not block.
class Handler {
 public:
  virtual ~Handler() = default;

  // Sees a request before its body is charged or read, and may throw a Refusal.
  virtual void check_head(const Request& /*request*/) {}
  // Null for the server's own. It must outlive the server.
  virtual const BodyRule* body_rule(const Request& /*request*/) { return nullptr; }
  virtual std::unique_ptr<Reply> answer(Request request, Waker wake) = 0;
  // `request` is as much as was read of it.
  virtual std::unique_ptr<Reply> refuse(const Request& request, const Refusal& refusal) = 0;
};

std::string_view reason_phrase(int status);

// The status line and the headers, up to and including the empty line. `framing` holds the lines
// that say how the body ends and whether the connection does.
std::string format_head(const ReplyHead& head, std::string_view framing);

}  // namespace plimsoll::http
