#include "engine/ranks/rank_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/files.h"
#include "base/installation.h"

namespace plimsoll::ranks {
namespace {

[[noreturn]] void fail_to_start(const std::filesystem::path& program, int cause) {
  fail(ErrorKind::kUnavailable, "a rank cannot be started from {}: {}", program.string(),
       std::strerror(cause));
}

// In a group of its own, so that Ctrl-C reaches only the leader.
int spawn(const char* program, const std::string& title, int descriptor, pid_t& pid) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, descriptor, kRankDescriptor);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, kRankDescriptor + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  std::array<std::string, 5> words = {"plimsoll", std::string(kRankCommand), title,
                                      std::to_string(::getpid()), PLIMSOLL_VERSION};
  std::array<char*, words.size() + 1> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const int cause = ::posix_spawn(&pid, program, &actions, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  return cause;
}

}  // namespace

RankProcess::RankProcess(const std::string& title, double stall_seconds) {
  const std::filesystem::path program = program_path();
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_to_start(program, errno);
  }
  link_ = std::make_unique<Link>(ends[0]);
  const Link theirs(ends[1]);
  const timeval timeout{.tv_sec = static_cast<time_t>(stall_seconds) + 1};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(ends[0], SOL_SOCKET, option, &timeout, sizeof timeout);
  }
  if (const int cause = spawn(program.c_str(), title, ends[1], pid_)) fail_to_start(program, cause);
}

RankProcess::~RankProcess() {
  end();
}

void RankProcess::kill() {
  const std::lock_guard lock(mutex_);
  if (!has_ended_) ::kill(pid_, SIGKILL);
}

bool RankProcess::is_suspended() const {
  const std::string status = try_read_file(fmt::format("/proc/{}/status", pid_)).value_or("");
  return status.find("State:\tT") != std::string::npos;
}

std::string RankProcess::end() {
  kill();
  if (const std::lock_guard lock(mutex_); std::exchange(has_ended_, true)) return "has ended";
  int status = 0;
  pid_t ended = 0;
  do {
    ended = ::waitpid(pid_, &status, 0);
  } while (ended < 0 && errno == EINTR);
  if (ended < 0) return "has ended";  // the host program ignores its children
  if (!WIFSIGNALED(status)) return fmt::format("has ended with status {}", WEXITSTATUS(status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status),
                     ::strsignal(WTERMSIG(status)));
}

}  // namespace plimsoll::ranks
