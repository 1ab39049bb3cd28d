#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <utility>

#include "server/http/message.h"

namespace plimsoll::http {

// /stream sends what the test pushes, /silent never has a head, /endless always has more, /throw
// throws, /locked is refused at its head, /sized promises as many bytes as its query says and sends
// six in two pieces, /small has a limit of its own, and any other path repeats the request.
class TestHandler final : public Handler {
 public:
  static constexpr size_t kEndlessPieceBytes = 16384;

  std::atomic<int> open_replies = 0;
  std::atomic<int> endless_pulls = 0;
  BodyRule small_rule;

  void push(std::string_view text, bool is_last = false) {
    const std::lock_guard lock(mutex_);
    pushed_ += text;
    has_ended_ = is_last;
    wake_();
  }

  void check_head(const Request& request) override {
    if (request.path == "/locked") throw Refusal(401, "locked");
  }

  const BodyRule* body_rule(const Request& request) override {
    return request.path == "/small" ? &small_rule : nullptr;
  }

  std::unique_ptr<Reply> answer(Request request, Waker wake) override {
    if (request.path == "/sized") return std::make_unique<SizedReply>(std::stoi(request.query));
    if (request.path == "/throw") throw std::runtime_error("a fault in the handler");
    if (request.path == "/stream" || request.path == "/silent" || request.path == "/endless") {
      const std::lock_guard lock(mutex_);
      wake_ = std::move(wake);
      return std::make_unique<OpenReply>(*this, request.path);
    }
    return whole_reply({.headers = {{"X-Seen", std::string(request.header("x-note").value_or(""))},
                                    {"X-Query", request.query}}},
                       request.path + request.body);
  }

  std::unique_ptr<Reply> refuse(const Request&, const Refusal& refusal) override {
    return whole_reply({.status = refusal.status()}, refusal.what());
  }

 private:
  class SizedReply final : public Reply {
   public:
    explicit SizedReply(int64_t promised_bytes) : promised_bytes_(promised_bytes) {}

    std::optional<ReplyHead> head() override { return ReplyHead{.body_bytes = promised_bytes_}; }
    Piece pull() override {
      return std::exchange(has_begun_, true) ? Piece{"def"} : Piece{"abc", Flow::kMore};
    }

   private:
    int64_t promised_bytes_;
    bool has_begun_ = false;
  };

  class OpenReply final : public Reply {
   public:
    OpenReply(TestHandler& handler, std::string path) : handler_(handler), path_(std::move(path)) {
      ++handler_.open_replies;
    }
    ~OpenReply() override { --handler_.open_replies; }

    std::optional<ReplyHead> head() override {
      if (path_ != "/silent") return ReplyHead{};
      if (!reason_.empty()) return ReplyHead{.status = 503};
      return std::nullopt;
    }

    Piece pull() override {
      if (!reason_.empty()) return {reason_, Flow::kEnd};
      if (path_ == "/endless") {
        ++handler_.endless_pulls;
        piece_.assign(kEndlessPieceBytes, 'x');
        return {piece_, Flow::kMore};
      }
      const std::lock_guard lock(handler_.mutex_);
      piece_ = std::exchange(handler_.pushed_, "");
      return {piece_, std::exchange(handler_.has_ended_, false) ? Flow::kEnd : Flow::kWait};
    }

    void interrupt(const Error& reason) override { reason_ = reason.what(); }

   private:
    TestHandler& handler_;
    std::string path_;
    std::string piece_;
    std::string reason_;
  };

  std::mutex mutex_;
  std::string pushed_;
  bool has_ended_ = false;
  Waker wake_;
};

}  // namespace plimsoll::http
