// The asking end.

#include "engine/neighbours/neighbours.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <sstream>

#include "base/files.h"
#include "base/log.h"
#include "engine/neighbours/channel.h"

namespace plimsoll {
namespace {

using namespace neighbours;

// This user's listening sockets in this namespace, or ones that claim to be: address to inode.
std::map<std::string, std::string> find_listeners() {
  constexpr std::string_view kListeningFlags = "00010000";
  const std::string prefix = "@" + address_prefix();
  std::map<std::string, std::string> found;
  std::istringstream table(try_read_file("/proc/net/unix").value_or(""));
  for (std::string line; std::getline(table, line);) {
    if (line.find(prefix) == std::string::npos) continue;
    std::string unused, flags, inode, path;
    std::istringstream(line) >> unused >> unused >> unused >> flags >> unused >> unused >> inode >>
        path;
    if (flags == kListeningFlags && path.starts_with(prefix)) found[path.substr(1)] = inode;
  }
  return found;
}

// A zombie counts as ended once its other threads have gone too: they share its files and memory.
bool has_ended(int pid) {
  const auto status = try_read_file(fmt::format("/proc/{}/status", pid));
  if (!status || status->empty()) return true;
  const auto says = [&](std::string_view text) { return status->find(text) != std::string::npos; };
  return says("\nState:\tX") || (says("\nState:\tZ") && says("\nThreads:\t1\n"));
}

// Tells a frozen engine from a socket that only a forked child keeps open.
bool is_ours_and_holds(int pid, const std::string& inode) {
  const std::string folder = fmt::format("/proc/{}/fd", pid);
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0 || status.st_uid != ::geteuid()) return false;
  const std::string wanted = fmt::format("socket:[{}]", inode);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code closed_meanwhile;
    if (std::filesystem::read_symlink(entry->path(), closed_meanwhile) == wanted) return true;
  }
  return false;
}

struct Call {
  enum class Outcome { kSilent, kAnswered, kRefused };

  Neighbour neighbour;
  Descriptor socket;  // open while an answer may still come
  Outcome outcome = Outcome::kRefused;
};

Call start_call(const std::string& address, std::string_view request) {
  Call call;
  call.neighbour.address = address;
  call.neighbour.listing.state = kNotAnswering;
  int& pid = call.neighbour.listing.pid;
  Descriptor socket = open_socket();
  if (!connect_to(socket, address)) {
    // Unanswered calls have filled its queue.
    if (errno == EAGAIN) call.outcome = Call::Outcome::kSilent;
    pid = static_cast<int>(std::strtol(address.c_str() + address.rfind('/') + 1, nullptr, 10));
    return call;
  }
  const std::optional<int> peer = peer_of_this_user(socket);
  if (!peer || (*peer != 0 && has_ended(*peer)) || !send_message(socket, request)) return call;
  pid = *peer;
  call.socket = std::move(socket);
  call.outcome = Call::Outcome::kSilent;
  return call;
}

void collect_answers(std::vector<Call>& calls) {
  const Clock::time_point deadline = Clock::now() + kPatience;
  const auto is_open = [](const Call& call) { return call.socket.is_open(); };
  while (std::ranges::any_of(calls, is_open) && Clock::now() < deadline) {
    std::vector<pollfd> watched;
    watched.reserve(calls.size());
    for (const Call& call : calls) watched.push_back({call.socket.number(), POLLIN, 0});
    const int ready = ::poll(watched.data(), watched.size(), milliseconds_until(deadline));
    if (ready < 0 && errno != EINTR) return;
    for (size_t index = 0; index < calls.size(); ++index) {
      if (watched[index].revents == 0) continue;
      Call& call = calls[index];
      const std::string answer = receive_message(call.socket);
      read_answer(answer, call.neighbour);
      call.outcome = answer.empty() ? Call::Outcome::kRefused : Call::Outcome::kAnswered;
      call.socket = Descriptor();
    }
  }
}

std::vector<Neighbour> ask_everyone(std::string_view request) {
  const std::map<std::string, std::string> listeners = find_listeners();
  std::vector<Call> calls;
  for (const auto& [address, inode] : listeners) {
    Call call = start_call(address, request);
    if (call.outcome != Call::Outcome::kRefused) calls.push_back(std::move(call));
  }
  collect_answers(calls);
  std::vector<Neighbour> found;
  for (const Call& call : calls) {
    const Neighbour& neighbour = call.neighbour;
    const bool is_frozen =
        call.outcome == Call::Outcome::kSilent &&
        is_ours_and_holds(neighbour.listing.pid, listeners.at(neighbour.address));
    if (call.outcome == Call::Outcome::kAnswered || is_frozen) found.push_back(neighbour);
  }
  return found;
}

}  // namespace

void ask_neighbours_to_give_back(const std::string& device_id) {
  try {
    ask_everyone(std::string(kGiveBack) + device_id);
  } catch (const std::exception& error) {
    log_debug("the neighbours could not be asked for memory: {}", error.what());
  }
}

std::vector<Neighbour> list_neighbours() {
  std::vector<Neighbour> found = ask_everyone(kDescribe);
  std::ranges::stable_sort(found, {}, [](const Neighbour& one) { return one.listing.pid; });
  return found;
}

bool ask_to_stop(const Neighbour& neighbour) {
  std::vector<Call> calls;
  calls.push_back(start_call(neighbour.address, kStop));
  collect_answers(calls);
  return calls.front().outcome == Call::Outcome::kAnswered;
}

bool has_gone(const Neighbour& neighbour) {
  if (neighbour.listing.pid != 0) return has_ended(neighbour.listing.pid);
  return !find_listeners().contains(neighbour.address);
}

}  // namespace plimsoll
