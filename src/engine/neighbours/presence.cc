// The answering end.

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <deque>
#include <system_error>
#include <thread>

#include "base/log.h"
#include "engine/neighbours/channel.h"
#include "engine/neighbours/neighbours.h"

namespace plimsoll {
namespace {

using namespace neighbours;

constexpr size_t kMostCallers = 64;
constexpr int kMostEnginesInProcess = 4096;

[[noreturn]] void throw_errno() {
  throw std::system_error(errno, std::generic_category());
}

Descriptor listen_under_free_name() {
  Descriptor socket = open_socket();
  if (!socket.is_open()) throw_errno();
  const std::string prefix = address_prefix();
  for (int counter = 0; !bind_to(socket, fmt::format("{}{}.{}", prefix, ::getpid(), counter));) {
    if (errno != EADDRINUSE || ++counter == kMostEnginesInProcess) throw_errno();
  }
  if (::listen(socket.number(), kMostCallers) != 0) throw_errno();
  return socket;
}

// A thread started meanwhile inherits the mask, and so never takes a signal meant for its host.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

struct Caller {
  Descriptor socket;
  Clock::time_point deadline;
};

}  // namespace

struct Presence::Parts {
  explicit Parts(Hooks engine_hooks)
      : hooks(std::move(engine_hooks)),
        listener(listen_under_free_name()),
        end_signal(::eventfd(0, EFD_CLOEXEC)) {
    if (!end_signal.is_open()) throw_errno();
    const SignalsBlocked blocked;
    thread = std::thread([this] { serve(); });
  }

  void serve() {
    while (true) {
      try {
        if (!serve_one_event()) return;
      } catch (const std::exception& error) {
        log_debug("a neighbour got no answer: {}", error.what());
      }
    }
  }

  // One event at a time, so that the end is noticed between any two hooks.
  bool serve_one_event() {
    std::vector<pollfd> watched{{end_signal.number(), POLLIN, 0}, {listener.number(), POLLIN, 0}};
    for (const Caller& caller : callers) watched.push_back({caller.socket.number(), POLLIN, 0});
    const int timeout_ms = callers.empty() ? -1 : milliseconds_until(callers.front().deadline);
    if (::poll(watched.data(), watched.size(), timeout_ms) < 0) return rest();
    if (watched[0].revents != 0) return false;
    for (auto caller = callers.begin(); caller != callers.end(); ++caller) {
      if (watched[2 + (caller - callers.begin())].revents == 0) continue;
      const Descriptor socket = std::move(caller->socket);
      callers.erase(caller);
      answer(socket);
      return true;
    }
    while (!callers.empty() && callers.front().deadline <= Clock::now()) callers.pop_front();
    return watched[1].revents == 0 || admit() || rest();
  }

  // Keeps a lasting failure, such as too many open files, from spinning. False at the end.
  bool rest() const {
    pollfd end{end_signal.number(), POLLIN, 0};
    return ::poll(&end, 1, 100) <= 0;
  }

  bool admit() {
    Descriptor socket(::accept4(listener.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.is_open()) return false;
    if (!peer_of_this_user(socket)) return true;
    if (callers.size() == kMostCallers) callers.pop_front();
    callers.push_back({std::move(socket), Clock::now() + kPatience});
    return true;
  }

  void answer(const Descriptor& socket) const {
    const std::string request = receive_message(socket);
    if (request.starts_with(kGiveBack)) {
      const EngineListing listing = hooks.describe();
      const bool has_caches = listing.state != "loading" && listing.state != "asleep";
      const bool is_meant =
          listing.device_id.find(request.substr(kGiveBack.size())) != std::string::npos;
      if (has_caches && is_meant && hooks.give_back) hooks.give_back();
    } else if (request == kStop && hooks.stop) {
      hooks.stop();
    } else if (request != kDescribe) {
      return;
    }
    send_message(socket, write_answer(hooks.describe(), static_cast<bool>(hooks.stop)));
  }

  const int owner_pid = ::getpid();
  const Hooks hooks;
  const Descriptor listener;
  const Descriptor end_signal;
  std::deque<Caller> callers;  // oldest first
  std::thread thread;
};

Presence::Presence(Hooks hooks) {
  try {
    parts_ = std::make_unique<Parts>(std::move(hooks));
  } catch (const std::system_error& error) {
    log_warning("`plimsoll ps` and `plimsoll stop` will not see this engine: {}", error.what());
  }
}

Presence::~Presence() {
  if (!parts_) return;
  if (parts_->owner_pid != ::getpid()) {
    // A forked child has no thread to join, and shares its parent's sockets.
    [[maybe_unused]] const Parts* abandoned = parts_.release();
    return;
  }
  ::eventfd_write(parts_->end_signal.number(), 1);
  parts_->thread.join();
  // Closing is not enough: a forked child's copy would go on taking calls.
  ::shutdown(parts_->listener.number(), SHUT_RDWR);
}

}  // namespace plimsoll
