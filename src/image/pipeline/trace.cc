#include "image/pipeline/trace.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <vector>

#include "base/byte_size.h"
#include "base/descriptor.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/seconds.h"

namespace plimsoll::dali {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kResultDescriptor = 3;
constexpr int64_t kMostResultBytes = 64 * kMiB;
constexpr size_t kKeptOutputBytes = 600;
// Keeps the server's working directory from shadowing Python's own modules.
constexpr const char* kBootstrap =
    "import sys; sys.path[:] = filter(None, sys.path); "
    "exec(compile(sys.stdin.read(), '<tracer>', 'exec'))";

[[noreturn]] void fail_system() {
  fail(ErrorKind::kUnavailable, "cannot start Python: {}", std::strerror(errno));
}

// Numbered above those that the child gets, so that setting up one cannot overwrite another.
Descriptor renumbered(const Descriptor& opened) {
  if (!opened.is_open()) fail_system();
  Descriptor copy(::fcntl(opened.number(), F_DUPFD_CLOEXEC, kResultDescriptor + 1));
  if (!copy.is_open()) fail_system();
  return copy;
}

struct Pipe {
  Descriptor ours;
  Descriptor theirs;
  std::string text;

  static Pipe open() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_system();
    const Descriptor reader(ends[0]);
    const Descriptor writer(ends[1]);
    return {renumbered(reader), renumbered(writer)};
  }

  void read_some() {
    std::array<char, 16 * kKiB> block{};
    const ssize_t bytes = ::read(ours.number(), block.data(), block.size());
    if (bytes > 0) text.append(block.data(), bytes);
    if (bytes == 0 || (bytes < 0 && errno != EINTR)) ours.close();
  }
};

// It leads a process group, which ends with it.
class Child {
 public:
  Child() = default;
  ~Child() { end(); }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Returns an errno.
  int start(std::vector<std::string> words, int input, int output, int result) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = 0;
    for (const auto& [from, to] : {std::pair{input, STDIN_FILENO},
                                   {output, STDOUT_FILENO},
                                   {output, STDERR_FILENO},
                                   {result, kResultDescriptor}}) {
      if (error == 0) error = posix_spawn_file_actions_adddup2(&actions, from, to);
    }
#if __GLIBC_PREREQ(2, 34)
    if (error == 0)
      error = posix_spawn_file_actions_addclosefrom_np(&actions, kResultDescriptor + 1);
#endif
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    pid_t pid = 0;
    if (error == 0)
      error =
          ::posix_spawnp(&pid, words[0].c_str(), &actions, &attributes, pointers.data(), environ);
    if (error == 0) pid_ = pid;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
  }

  // Returns the status that waitpid() gives.
  int end() {
    int status = 0;
    if (pid_ == 0) return status;
    ::kill(-pid_, SIGKILL);
    while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return status;
  }

 private:
  pid_t pid_ = 0;
};

// Until the result is closed and nothing is left to read. False if that is not by the deadline.
bool collect(Pipe& result, Pipe& output, Clock::time_point deadline) {
  while (std::ssize(result.text) <= kMostResultBytes) {
    const bool is_over = !result.ours.is_open();
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0) return is_over;
    std::array<pollfd, 2> waits{{{result.ours.number(), POLLIN}, {output.ours.number(), POLLIN}}};
    const int ready =
        ::poll(waits.data(), waits.size(), is_over ? 0 : static_cast<int>(left.count()));
    if (is_over && (ready == 0 || !result.text.empty())) break;
    if (waits[0].revents != 0) result.read_some();
    if (waits[1].revents != 0) output.read_some();
    output.text.erase(0, std::max(output.text.size(), kKeptOutputBytes) - kKeptOutputBytes);
  }
  return true;
}

std::string last_words(std::string output) {
  std::ranges::replace_if(output, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::ranges::replace_if(output, [](unsigned char letter) { return letter > '~'; }, '?');
  return output.empty() ? "" : "; it last printed: " + output;
}

}  // namespace

std::string trace_python(const std::filesystem::path& file, std::chrono::milliseconds time_limit) {
  const std::string path = file.string();
  const std::string python = environment_variable("PLIMSOLL_PYTHON").value_or("python3");
  const Descriptor source = renumbered(Descriptor(::memfd_create("tracer", MFD_CLOEXEC)));
  const std::string_view text = kTracerSource;
  if (::pwrite(source.number(), text.data(), text.size(), 0) != std::ssize(text)) fail_system();
  Pipe result = Pipe::open();
  Pipe output = Pipe::open();
  const double seconds = to_seconds(time_limit);

  Child child;
  const int error =
      child.start({python, "-B", "-u", "-c", kBootstrap, path, fmt::format("{}", seconds)},
                  source.number(), output.theirs.number(), result.theirs.number());
  if (error == ENOMEM) throw std::bad_alloc();
  if (error != 0) {
    fail_input(
        "{} is Python source, and `{}` cannot be started to read it: {}; install Python 3.10 or "
        "later, name it in PLIMSOLL_PYTHON, or serialize the pipeline as model.dali",
        path, python, std::strerror(error));
  }
  result.theirs.close();
  output.theirs.close();
  if (!collect(result, output, Clock::now() + time_limit)) {
    fail_input("{} did not finish within {} s{}", path, seconds, last_words(output.text));
  }
  const int status = child.end();
  if (std::ssize(result.text) > kMostResultBytes) {
    fail_input("{}: the pipeline takes more than {} MiB", path, kMostResultBytes / kMiB);
  }
  if (status == 0 && result.text.starts_with('G')) return result.text.substr(1);
  if (status == 0 && result.text.starts_with('E')) fail_input("{}", result.text.substr(1));
  fail_input("{}: `{}` ended with {} {} before it gave a pipeline{}", path, python,
             WIFSIGNALED(status) ? "signal" : "status",
             WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), last_words(output.text));
}

}  // namespace plimsoll::dali
