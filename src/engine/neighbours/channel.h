#pragma once

// What both ends share: the sockets' names and the messages. A connection carries one request and
// one answer, each a single packet.

#include <sys/socket.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.h"
#include "engine/neighbours/neighbours.h"

namespace plimsoll::neighbours {

using Clock = std::chrono::steady_clock;

// How long either end waits for the other.
inline constexpr auto kPatience = std::chrono::milliseconds(1800);

// Every request that is granted is answered with the engine's listing.
inline constexpr std::string_view kDescribe = "describe";
inline constexpr std::string_view kGiveBack = "give back ";  // a device id follows
inline constexpr std::string_view kStop = "stop";

// How the names of this user's sockets in this namespace begin. "PID.COUNTER" follows.
std::string address_prefix();

// A socket that never blocks and is closed on exec.
Descriptor open_socket();
// These set errno when they fail.
bool bind_to(const Descriptor& socket, std::string_view address);
bool connect_to(const Descriptor& socket, std::string_view address);

// The peer's pid, if the kernel says that it is this user's.
std::optional<int> peer_of_this_user(const Descriptor& socket);

bool send_message(const Descriptor& socket, std::string_view message);
// Empty if the peer has closed, or sent more than any message holds.
std::string receive_message(const Descriptor& socket);

// For poll(): rounded up, and 0 once it has passed.
int milliseconds_until(Clock::time_point deadline);

std::string write_answer(const EngineListing& listing, bool can_be_stopped);
// Fills all but the pid and the address. It skips the fields that a later release may add.
void read_answer(std::string_view answer, Neighbour& neighbour);

}  // namespace plimsoll::neighbours
