#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "server/http/message.h"

namespace plimsoll {

// Counts the replies in the making, so that a server that is stopping can wait for them. It must
// outlive them.
class OpenRequests {
 public:
  // The reply of `make_reply`, counted until it is destroyed. Throws once draining has begun.
  template <typename MakeReply>
  std::unique_ptr<http::Reply> admit(MakeReply make_reply) {
    auto counted = std::make_unique<CountedReply>(enter());
    counted->reply = make_reply();
    return counted;
  }

  // Counts a request for as long as the result lasts. Throws once draining has begun.
  std::shared_ptr<void> enter() {
    // Counted first, so that whoever starts draining and then sees 0 has missed none.
    ++count_;
    std::shared_ptr<void> entry(this, [](OpenRequests* owner) { --owner->count_; });
    check_not_draining();
    return entry;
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
    explicit CountedReply(std::shared_ptr<void> entry) : entry_(std::move(entry)) {}

    std::optional<http::ReplyHead> head() override { return reply->head(); }
    http::Piece pull() override { return reply->pull(); }
    void interrupt(const Error& reason) override { reply->interrupt(reason); }
    bool needs_polling() const override { return reply->needs_polling(); }

    std::unique_ptr<http::Reply> reply;

   private:
    std::shared_ptr<void> entry_;
  };

  std::atomic<int> count_ = 0;
  std::atomic<bool> is_draining_ = false;
};

}  // namespace plimsoll
