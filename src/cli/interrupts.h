#pragma once

#include <atomic>
#include <csignal>
#include <thread>

namespace plimsoll {

// Turns Ctrl+C and SIGTERM into a request to stop. Ctrl+C while one is pending ends the process
// at once. Create it before any other thread, since threads inherit the mask that it sets.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();

  bool pending() const { return signal_ != 0; }
  void wait() const { signal_.wait(0); }
  bool is_ctrl_c() const { return signal_ == SIGINT; }
  // Acts as SIGTERM does. Any thread may call it.
  void request_stop();
  // Forgets a pending Ctrl+C, and says whether there was one. SIGTERM stays pending.
  bool dismiss_ctrl_c();
  // As a shell reports a process that the pending signal has ended.
  int exit_status() const { return 128 + signal_; }

 private:
  void listen();

  std::atomic<int> signal_ = 0;
  std::atomic<bool> closing_ = false;
  std::thread listener_;
};

}  // namespace plimsoll
