#include "server/grpc/exchange.h"

#include <mutex>
#include <utility>

namespace plimsoll::grpc {

void Answer::add_view(std::string_view bytes) {
  if (bytes.empty()) return;
  pieces_.push_back(bytes);
  bytes_ += std::ssize(bytes);
}

void Answer::prepend_text(std::string text) {
  bytes_ += std::ssize(text);
  pieces_.insert(pieces_.begin(), texts_.emplace_back(std::move(text)));
}

struct Exchange::Mailbox {
  http::Waker wake;
  std::mutex mutex;
  Step step;
};

Exchange::Exchange(http::Waker wake) : mailbox_(std::make_shared<Mailbox>()) {
  mailbox_->wake = std::move(wake);
}

void Exchange::run(const Step& step) {
  try {
    step(*this);
  } catch (const std::exception& error) {
    status = status_of(error);
  }
}

void Exchange::poll() {
  std::unique_lock lock(mailbox_->mutex);
  const Step step = std::exchange(mailbox_->step, nullptr);
  lock.unlock();
  if (step) run(step);
}

Exchange::Resume Exchange::resumer() const {
  return [weak = std::weak_ptr(mailbox_)](Step step) {
    const std::shared_ptr<Mailbox> mailbox = weak.lock();
    if (!mailbox) return;
    std::unique_lock lock(mailbox->mutex);
    mailbox->step = std::move(step);
    lock.unlock();
    mailbox->wake();
  };
}

void Exchange::offload(ThreadPool& pool, std::function<Step()> work) const {
  auto task = [weak = std::weak_ptr(mailbox_), resume = resumer(), work = std::move(work)] {
    if (weak.expired()) return;
    try {
      resume(work());
    } catch (const std::exception& error) {
      resume([status = status_of(error)](Exchange& exchange) { exchange.status = status; });
    }
  };
  if (!pool.try_submit(std::move(task))) {
    fail(ErrorKind::kOverloaded, "too many messages wait to be decoded; try again shortly");
  }
}

}  // namespace plimsoll::grpc
