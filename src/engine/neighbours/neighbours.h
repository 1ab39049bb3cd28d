#pragma once

// How one user's engines on one machine find and address each other. Nothing is written to disk,
// so a process that is killed leaves nothing behind. PLIMSOLL_NAMESPACE, where it is set, keeps a
// group of engines apart from all others.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace plimsoll {

inline constexpr const char* kCpuDeviceId = "cpu";

struct ListedAccount {
  std::string name;  // as text, since the two ends may be of different releases
  int64_t bytes = 0;

  bool operator==(const ListedAccount&) const = default;
};

struct ListedPool {
  std::string id;  // as in GET /memory
  int64_t limit_bytes = 0;
  int64_t measured_bytes = 0;
  std::vector<ListedAccount> accounts;  // those that hold something

  bool operator==(const ListedPool&) const = default;
};

struct EngineListing {
  int pid = 0;
  std::string model;
  std::string url;           // empty for an engine that serves no HTTP
  std::string state;         // "loading", "busy", "idle", "paused", "asleep", "failed"
  std::string device_id;     // kCpuDeviceId, or the GpuCard::bus_id of each GPU, with commas
  int64_t device_bytes = 0;  // charged on a GPU; 0 with the CPU
  int64_t host_bytes = 0;    // charged on the host
  // Those of the whole process. An engine of an older release lists none.
  std::vector<ListedPool> pools;
  int64_t unlisted_pool_count = 0;  // those that the answer had no room for
  bool is_share =
      false;  // the two charged figures are one model's among several, not the process's
};

// Answers for one engine, on a thread of its own, for as long as it lives. If it cannot listen, it
// warns and the engine goes on without it.
class Presence {
 public:
  struct Hooks {
    std::function<EngineListing()> describe;
    std::function<void()> give_back;  // returns once the caches are dropped, or within a second
    std::function<void()> stop;       // only starts the stopping; empty if the engine has no way to
  };

  explicit Presence(Hooks hooks);
  // No hook is running, or runs again, once this returns.
  ~Presence();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// Asks this user's engines on a device to drop their caches, and waits briefly for them. It never
// throws, and a frozen neighbour delays it by two seconds at most.
void ask_neighbours_to_give_back(const std::string& device_id);

inline constexpr const char* kNotAnswering = "not answering";

struct Neighbour {
  // Of an engine that is frozen only the pid is known, and its state is kNotAnswering. The pid is 0
  // for a process that is not visible from here, such as one in another container.
  EngineListing listing;
  bool can_be_stopped = false;
  std::string address;
};

// This user's engines, those in this process too, by pid. It takes two seconds at most.
std::vector<Neighbour> list_neighbours();

// Starts an engine's stopping. False if it did not agree within two seconds.
bool ask_to_stop(const Neighbour& neighbour);

// Whether the process has ended, and so has given back its memory and its ports.
bool has_gone(const Neighbour& neighbour);

}  // namespace plimsoll
