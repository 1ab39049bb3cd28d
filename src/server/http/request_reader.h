#pragma once

#include <memory>
#include <string_view>

#include "base/byte_size.h"
#include "server/http/message.h"

namespace plimsoll::http {

inline constexpr int64_t kMaxHeadBytes = 16 * kKiB;

// Turns a connection's bytes into requests, charging what it keeps before it keeps it.
class RequestReader {
 public:
  // So much of a head, and of bytes not parsed yet, is left to the connection's own charge.
  static constexpr int64_t kPrepaidBytes = 4 * kKiB;

  enum class Stage { kIdle, kHead, kBody, kDone };

  using HeadCheck = std::function<const BodyRule*(const Request&)>;

  // `charge` must outlive the reader. `check_head` may refuse a request before its body, or give
  // another rule for that.
  RequestReader(const ChargeFunction& charge, int64_t max_body_bytes, HeadCheck check_head = {});
  ~RequestReader();

  // Parses what was kept and then `bytes`, up to the end of a request, and keeps the rest. Throws
  // a Refusal, after which no more may be fed.
  void feed(std::string_view bytes);

  Stage stage() const;
  int64_t body_bytes() const;
  const Request& request() const;  // as far as it is read
  // These hold once the head is read.
  bool expects_continue() const;
  bool keeps_alive() const;
  bool understands_chunks() const;

  // At kDone: hands the request over, and starts on the next.
  Request take();

 private:
  class Parser;

  size_t parse(std::string_view bytes);
  void charge_head(int64_t unparsed_bytes);

  const ChargeFunction& charge_;
  const BodyRule usual_rule_;
  const HeadCheck check_head_;
  Reservation head_charge_;
  std::string unparsed_;
  std::unique_ptr<Parser> parser_;
};

}  // namespace plimsoll::http
