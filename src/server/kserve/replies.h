#pragma once

// The kinds of reply that the routes are made of. Only a GuardedReply minds an interruption or an
// exception, so every other lives inside one.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "server/http/message.h"

namespace plimsoll::kserve {

using ReplyPointer = std::unique_ptr<http::Reply>;
using MakeReply = std::function<ReplyPointer()>;

// What `make_reply` returns, or what it throws in Triton's shape.
ReplyPointer reply_or_error(const MakeReply& make_reply);

// Gives Triton's error shape to whatever ends a reply before its head.
ReplyPointer guarded(ReplyPointer reply);

// Sends bytes from where they lie.
struct Message {
  http::ReplyHead head;
  std::vector<std::string_view> pieces;
  std::vector<std::shared_ptr<void>> owners;

  int64_t body_bytes() const;
};
ReplyPointer reply_with(Message message);

// Waits for another thread to say how it goes on.
class AwaitedReply final : public http::Reply {
 public:
  explicit AwaitedReply(http::Waker wake);

  // To be called once, by any thread, whether or not this still exists. Its argument is run on the
  // I/O thread.
  std::function<void(MakeReply)> resolver() const;
  // Dropped when the wait ends, or the client leaves.
  void hold(std::shared_ptr<void> ticket) { ticket_ = std::move(ticket); }

  std::optional<http::ReplyHead> head() override;
  http::Piece pull() override { return reply_->pull(); }

 private:
  struct Slot;

  std::shared_ptr<Slot> slot_;
  std::shared_ptr<void> ticket_;
  ReplyPointer reply_;
};

}  // namespace plimsoll::kserve
