#include "engine/neighbours/neighbours.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "engine/neighbours/channel.h"

namespace plimsoll {
namespace {

using namespace neighbours;
using ::testing::IsEmpty;

class Neighbours : public ::testing::Test {
 protected:
  Neighbours() { enter_namespace("first"); }

  static void enter_namespace(std::string_view name) {
    ::setenv("PLIMSOLL_NAMESPACE", fmt::format("test {} {}", ::getpid(), name).c_str(), 1);
  }
};

struct FakeEngine {
  explicit FakeEngine(EngineListing listing = {.state = "idle", .device_id = kCpuDeviceId},
                      bool can_stop = true)
      : presence({[listing] { return listing; }, [this] { ++give_backs; },
                  can_stop ? [this] { ++stops; } : std::function<void()>()}) {}

  std::atomic<int> give_backs = 0;
  std::atomic<int> stops = 0;
  Presence presence;
};

// A forked process that runs `prepare`, keeps what that returns, and waits to be killed.
class Child {
 public:
  template <typename Prepare>
  explicit Child(Prepare prepare) {
    std::array<int, 2> ends{};
    EXPECT_EQ(::pipe(ends.data()), 0);
    const Descriptor reader(ends[0]);
    const Descriptor writer(ends[1]);
    pid_ = ::fork();
    if (pid_ == 0) {
      [[maybe_unused]] const auto kept = prepare();
      if (::write(writer.number(), "!", 1) == 1) ::sleep(60);
      ::_exit(0);
    }
    char ready = 0;
    EXPECT_EQ(::read(reader.number(), &ready, 1), 1);
  }
  ~Child() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  int pid() const { return pid_; }

  // Returns once the signal has had its effect. A child that it ends stays a zombie.
  void signal(int number) const {
    ::kill(pid_, number);
    siginfo_t effect{};
    ::waitid(P_PID, pid_, &effect, WEXITED | WSTOPPED | WNOWAIT);
  }

 private:
  int pid_ = 0;
};

Descriptor call(const std::string& address) {
  Descriptor socket = open_socket();
  EXPECT_TRUE(connect_to(socket, address));
  return socket;
}

// Empty if the other end hangs up instead.
std::string await_answer(const Descriptor& socket) {
  pollfd watched{socket.number(), POLLIN, 0};
  EXPECT_EQ(::poll(&watched, 1, 30'000), 1);
  return receive_message(socket);
}

TEST_F(Neighbours, ListsEnginesWhileTheyLive) {
  {
    const FakeEngine server({.model = "a=b\nurl=c",
                             .url = "http://[::1]:80",
                             .state = "busy",
                             .device_id = "0000:1b:00.0",
                             .device_bytes = int64_t{1} << 40,
                             .host_bytes = 7});
    const FakeEngine library({.model = std::string(100'000, 'm'), .state = "idle"}, false);
    const std::vector<Neighbour> found = list_neighbours();
    ASSERT_EQ(found.size(), 2);
    const EngineListing& first = found[0].listing;
    EXPECT_EQ(std::tie(first.pid, first.model, first.url, first.state, first.device_id),
              std::tuple(::getpid(), "a=b url=c", "http://[::1]:80", "busy", "0000:1b:00.0"));
    EXPECT_EQ(first.device_bytes, int64_t{1} << 40);
    EXPECT_EQ(first.host_bytes, 7);
    EXPECT_EQ(found[1].listing.model, std::string(1024, 'm'));
    EXPECT_TRUE(found[0].can_be_stopped && ask_to_stop(found[0]));
    EXPECT_FALSE(found[1].can_be_stopped || ask_to_stop(found[1]));
    EXPECT_EQ(server.stops, 1);

    enter_namespace(std::string(500, 'n'));
    EXPECT_THAT(list_neighbours(), IsEmpty());
    enter_namespace("first");
  }
  EXPECT_THAT(list_neighbours(), IsEmpty());
}

TEST_F(Neighbours, OnlyThoseWithCachesOnTheDeviceGiveBack) {
  const FakeEngine here;
  const FakeEngine elsewhere({.state = "idle", .device_id = "0000:1b:00.0"});
  const FakeEngine loading({.state = "loading", .device_id = kCpuDeviceId});
  ask_neighbours_to_give_back(kCpuDeviceId);
  EXPECT_EQ(here.give_backs, 1);
  EXPECT_EQ(elsewhere.give_backs, 0);
  EXPECT_EQ(loading.give_backs, 0);
}

TEST_F(Neighbours, SilentAndBadCallersHoldUpNobody) {
  const FakeEngine engine;
  const std::string address = list_neighbours().at(0).address;
  std::vector<Descriptor> silent;
  while (silent.size() < 100) {
    silent.push_back(call(address));
    EXPECT_EQ(list_neighbours().at(0).listing.state, "idle");
  }
  for (const std::string& request : {std::string("stop!"), "stop" + std::string(20'000, ' ')}) {
    const Descriptor socket = call(address);
    ASSERT_TRUE(send_message(socket, request));
    EXPECT_EQ(await_answer(socket), "");
  }
  EXPECT_EQ(engine.stops, 0);
  EXPECT_EQ(await_answer(silent.back()), "");
}

TEST_F(Neighbours, ItsThreadTakesNoSignalAndSurvivesAHookThatThrows) {
  std::atomic<bool> blocks_signals = false;
  const Presence presence({.describe =
                               [&] {
                                 sigset_t mask;
                                 pthread_sigmask(SIG_BLOCK, nullptr, &mask);
                                 blocks_signals = sigismember(&mask, SIGINT) == 1 &&
                                                  sigismember(&mask, SIGALRM) == 1;
                                 return EngineListing{.state = "idle", .device_id = kCpuDeviceId};
                               },
                           .give_back = [] { throw std::runtime_error("broken"); }});
  ask_neighbours_to_give_back(kCpuDeviceId);
  EXPECT_EQ(list_neighbours().size(), 1);
  EXPECT_TRUE(blocks_signals);
  sigset_t ours;
  pthread_sigmask(SIG_BLOCK, nullptr, &ours);
  EXPECT_EQ(sigismember(&ours, SIGINT), 0);
}

TEST_F(Neighbours, AFrozenEngineIsListedAndAKilledOneIsNot) {
  const Child child([] { return std::make_unique<FakeEngine>(); });
  const Neighbour engine = list_neighbours().at(0);
  child.signal(SIGSTOP);
  for (const bool fills_its_queue : {false, true}) {
    while (fills_its_queue && connect_to(open_socket(), engine.address)) continue;
    const std::vector<Neighbour> found = list_neighbours();
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].listing.pid, child.pid());
    EXPECT_EQ(found[0].listing.state, kNotAnswering);
  }
  EXPECT_FALSE(has_gone(engine));
  child.signal(SIGKILL);
  EXPECT_TRUE(has_gone(engine));
  EXPECT_THAT(list_neighbours(), IsEmpty());
}

TEST_F(Neighbours, ASocketThatOutlivesItsProcessIsNotListed) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  const Child parent([&] {
    auto engine = std::make_unique<FakeEngine>();
    if (::fork() == 0) {
      ::close(writer.number());
      char never = 0;
      ::_exit(static_cast<int>(::read(reader.number(), &never, 1)));  // at this test's end
    }
    return engine;
  });
  const std::string address = list_neighbours().at(0).address;
  parent.signal(SIGKILL);
  EXPECT_TRUE(connect_to(open_socket(), address));
  EXPECT_THAT(list_neighbours(), IsEmpty());
}

TEST_F(Neighbours, AForkedChildNeitherEndsNorProlongsAnEngine) {
  std::optional<FakeEngine> engine(std::in_place);
  const Child child([&] {
    engine.reset();
    return 0;
  });
  EXPECT_EQ(list_neighbours().at(0).listing.state, "idle");
  engine.reset();
  EXPECT_THAT(list_neighbours(), IsEmpty());
}

TEST_F(Neighbours, ListTheirPools) {
  const std::vector<ListedPool> pools = {
      {"host", 900, 500, {{"program", 400}, {"of_a_later_release", 7}}},
      {"rank1.gpu1", 1LL << 40, 0, {}}};
  const FakeEngine engine({.state = "idle", .pools = pools});
  const EngineListing listing = list_neighbours().at(0).listing;
  EXPECT_EQ(listing.pools, pools);
  EXPECT_EQ(listing.unlisted_pool_count, 0);
}

TEST_F(Neighbours, CountThePoolsThatAnAnswerHasNoRoomFor) {
  const std::vector<ListedPool> pools(512, {"rank255.gpu7", 1LL << 36, 1, {{"weights", 1 << 30}}});
  const FakeEngine engine({.model = std::string(2000, 'm'), .state = "idle", .pools = pools});
  const EngineListing listing = list_neighbours().at(0).listing;
  EXPECT_GT(listing.pools.size(), 100);
  EXPECT_EQ(std::ssize(listing.pools) + listing.unlisted_pool_count, 512);
}

TEST_F(Neighbours, ReadAnAnswerFromBeforePoolsWereListed) {
  Neighbour old;
  read_answer(
      "model=m\nurl=\nstate=idle\ndevice_id=cpu\ndevice_bytes=0\nhost_bytes=9\ncan_be_stopped=1\n",
      old);
  EXPECT_EQ(old.listing.host_bytes, 9);
  EXPECT_THAT(old.listing.pools, IsEmpty());
}

}  // namespace
}  // namespace plimsoll
