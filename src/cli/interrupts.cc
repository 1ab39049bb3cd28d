#include "cli/interrupts.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

namespace plimsoll {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

Interrupts::Interrupts() {
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  listener_ = std::thread([this] { listen(); });
}

Interrupts::~Interrupts() {
  closing_ = true;
  pthread_kill(listener_.native_handle(), SIGINT);
  listener_.join();
}

void Interrupts::request_stop() {
  int none = 0;
  if (signal_.compare_exchange_strong(none, SIGTERM)) signal_.notify_all();
}

bool Interrupts::dismiss_ctrl_c() {
  int expected = SIGINT;
  return signal_.compare_exchange_strong(expected, 0);
}

void Interrupts::listen() {
  const sigset_t signals = stop_signals();
  for (int signal = 0; sigwait(&signals, &signal) == 0 && !closing_;) {
    if (signal_.exchange(signal) != 0 && signal == SIGINT) std::_Exit(exit_status());
    signal_.notify_all();
  }
}

}  // namespace plimsoll
