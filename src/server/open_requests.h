#pragma once

#include <atomic>
#include <memory>

#include "server/http/message.h"

namespace plimsoll {

// Counts the replies in the making, so that a server that is stopping can wait for them. It must
// outlive them.
class OpenRequests {
 public:
  // The reply of `make_reply`, counted until it is destroyed. Throws once draining has begun.
  template <typename MakeReply>
  std::unique_ptr<http::Reply> admit(MakeReply make_reply) {
    // Counted first, so that whoever starts draining and then sees 0 has missed none.
    auto counted = std::make_unique<CountedReply>(count_);
    check_not_draining();
    counted->reply = make_reply();
    return counted;
  }

  void start_draining() { is_draining_ = true; }

  void check_not_draining() const {
    if (!is_draining_) return;
    fail(ErrorKind::kUnavailable, "the server is shutting down, and takes no new requests");
  }

  int count() const { return count_; }

 private:
  class CountedReply final : public http::Reply {
   public:
    explicit CountedReply(std::atomic<int>& count) : count_(count) { ++count_; }
    ~CountedReply() override { --count_; }

    std::optional<http::ReplyHead> head() override { return reply->head(); }
    http::Piece pull() override { return reply->pull(); }
    void interrupt(const Error& reason) override { reply->interrupt(reason); }
    bool needs_polling() const override { return reply->needs_polling(); }

    std::unique_ptr<http::Reply> reply;

   private:
    std::atomic<int>& count_;
  };

  std::atomic<int> count_ = 0;
  std::atomic<bool> is_draining_ = false;
};

}  // namespace plimsoll
