#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/thread_pool.h"
#include "server/grpc/status.h"
#include "server/http/message.h"

namespace plimsoll::grpc {

// One message of a reply, as pieces that are sent from where they lie.
class Answer {
 public:
  void add_text(std::string text) { add_view(texts_.emplace_back(std::move(text))); }
  // `keep` its owner.
  void add_view(std::string_view bytes);
  void prepend_text(std::string text);
  void keep(std::shared_ptr<void> owner) { owners_.push_back(std::move(owner)); }

  int64_t bytes() const { return bytes_; }
  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  std::vector<std::shared_ptr<void>> owners_;
  std::list<std::string> texts_;
  std::vector<std::string_view> pieces_;
  int64_t bytes_ = 0;
};

// One request on its way to its answer. It lives on its connection's thread, to which other threads
// hand the next step. Destroying it cancels the work.
class Exchange {
 public:
  using Step = std::function<void(Exchange&)>;
  // For any thread, once, and harmless if the Exchange is gone.
  using Resume = std::function<void(Step)>;

  explicit Exchange(http::Waker wake);

  // What a step throws becomes the status.
  void run(const Step& step);
  // Runs the step that was handed over, if there is one.
  void poll();

  Resume resumer() const;
  // Runs `work` on the pool unless this is gone by then, and afterwards the step that it returns.
  void offload(ThreadPool& pool, std::function<Step()> work) const;

  bool is_finished() const { return answer != nullptr || !status.is_ok(); }

  std::shared_ptr<Answer> answer;
  Status status;
  std::string request_id;       // for a stream's errors
  std::string ignored_fields;   // for a trailer
  std::shared_ptr<void> entry;  // among the open requests
  std::shared_ptr<void> ticket;

 private:
  struct Mailbox;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace plimsoll::grpc
