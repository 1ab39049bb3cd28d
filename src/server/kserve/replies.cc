#include "server/kserve/replies.h"

#include <mutex>
#include <utility>

#include "server/kserve/kserve_routes.h"

namespace plimsoll::kserve {
namespace {

class GuardedReply final : public http::Reply {
 public:
  explicit GuardedReply(ReplyPointer reply) : reply_(std::move(reply)) {}

  std::optional<http::ReplyHead> head() override {
    std::optional<http::ReplyHead> head;
    try {
      head = reply_->head();
    } catch (const std::exception& error) {
      reply_ = KserveRoutes::error_reply(ApiError::from(error));
      head = reply_->head();
    }
    has_begun_ = head.has_value();
    return head;
  }

  http::Piece pull() override { return reply_->pull(); }

  void interrupt(const Error& reason) override {
    if (!has_begun_) reply_ = KserveRoutes::error_reply(ApiError::from(reason));
  }

 private:
  ReplyPointer reply_;
  bool has_begun_ = false;
};

class MessageReply final : public http::Reply {
 public:
  explicit MessageReply(Message message) : message_(std::move(message)) {}

  std::optional<http::ReplyHead> head() override {
    message_.head.body_bytes = message_.body_bytes();
    return std::move(message_.head);
  }

  http::Piece pull() override {
    const std::string_view piece = message_.pieces[sent_count_++];
    return {piece, sent_count_ == message_.pieces.size() ? http::Flow::kEnd : http::Flow::kMore};
  }

 private:
  Message message_;
  size_t sent_count_ = 0;
};

}  // namespace

ReplyPointer reply_or_error(const MakeReply& make_reply) {
  try {
    return make_reply();
  } catch (const std::exception& error) {
    return KserveRoutes::error_reply(ApiError::from(error));
  }
}

ReplyPointer guarded(ReplyPointer reply) {
  return std::make_unique<GuardedReply>(std::move(reply));
}

int64_t Message::body_bytes() const {
  int64_t bytes = 0;
  for (const std::string_view piece : pieces) bytes += std::ssize(piece);
  return bytes;
}

ReplyPointer reply_with(Message message) {
  return std::make_unique<MessageReply>(std::move(message));
}

struct AwaitedReply::Slot {
  http::Waker wake;
  std::mutex mutex;
  MakeReply make_reply;
};

AwaitedReply::AwaitedReply(http::Waker wake) : slot_(std::make_shared<Slot>()) {
  slot_->wake = std::move(wake);
}

std::function<void(MakeReply)> AwaitedReply::resolver() const {
  return [slot = slot_](MakeReply make_reply) {
    {
      const std::lock_guard lock(slot->mutex);
      slot->make_reply = std::move(make_reply);
    }
    slot->wake();
  };
}

std::optional<http::ReplyHead> AwaitedReply::head() {
  if (!reply_) {
    std::unique_lock lock(slot_->mutex);
    const MakeReply make_reply = std::exchange(slot_->make_reply, nullptr);
    lock.unlock();
    if (!make_reply) return std::nullopt;
    ticket_.reset();
    reply_ = make_reply();
  }
  return reply_->head();
}

}  // namespace plimsoll::kserve
