#include "engine/neighbours/channel.h"

#include <fmt/core.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdlib>
#include <sstream>

namespace plimsoll::neighbours {
namespace {

constexpr size_t kLongestValueBytes = 1024;
constexpr size_t kLongestMessageBytes = 8192;

// FNV-1a, so that a namespace of any length fits in a socket's name, the same in every build.
uint64_t digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

template <typename Call>
bool call_with_address(Call call, const Descriptor& socket, std::string_view name) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  // The leading zero makes the name abstract: it ends with the socket.
  const size_t length = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  return call(socket.number(), reinterpret_cast<const sockaddr*>(&address), size) == 0;
}

void write_field(std::string& answer, std::string_view key, std::string value) {
  value.resize(std::min(value.size(), kLongestValueBytes));
  std::ranges::replace_if(value, [](unsigned char letter) { return letter < ' '; }, ' ');
  answer += fmt::format("{}={}\n", key, value);
}

void read_number(std::string_view text, int64_t& number) {
  std::from_chars(text.data(), text.data() + text.size(), number);
}

// "gpu0 LIMIT MEASURED weights BYTES kv_cache BYTES"
std::string write_pool(const ListedPool& pool) {
  std::string text = fmt::format("{} {} {}", pool.id, pool.limit_bytes, pool.measured_bytes);
  for (const auto& [name, bytes] : pool.accounts) text += fmt::format(" {} {}", name, bytes);
  return text;
}

void read_pool(std::string_view text, std::vector<ListedPool>& pools) {
  std::istringstream words{std::string(text)};
  ListedPool pool;
  if (!(words >> pool.id >> pool.limit_bytes >> pool.measured_bytes)) return;
  for (ListedAccount account; words >> account.name >> account.bytes;) {
    pool.accounts.push_back(account);
  }
  pools.push_back(std::move(pool));
}

// As many as fit, since a message that is too long is dropped whole.
void write_pools(std::string& answer, const std::vector<ListedPool>& pools) {
  constexpr size_t kLastFieldBytes = 64;
  for (size_t index = 0; index < pools.size(); ++index) {
    std::string field;
    write_field(field, "pool", write_pool(pools[index]));
    if (answer.size() + field.size() + kLastFieldBytes > kLongestMessageBytes) {
      return write_field(answer, "unlisted_pool_count", std::to_string(pools.size() - index));
    }
    answer += field;
  }
}

}  // namespace

std::string address_prefix() {
  const char* space = std::getenv("PLIMSOLL_NAMESPACE");
  return fmt::format("plimsoll/{}/{:016x}/", ::geteuid(), digest(space ? space : ""));
}

Descriptor open_socket() {
  return Descriptor(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool bind_to(const Descriptor& socket, std::string_view address) {
  return call_with_address(::bind, socket, address);
}

bool connect_to(const Descriptor& socket, std::string_view address) {
  return call_with_address(::connect, socket, address);
}

std::optional<int> peer_of_this_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (::getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  if (peer.uid != ::geteuid()) return {};
  return peer.pid;
}

bool send_message(const Descriptor& socket, std::string_view message) {
  return ::send(socket.number(), message.data(), message.size(), MSG_NOSIGNAL) >= 0;
}

std::string receive_message(const Descriptor& socket) {
  std::string message(kLongestMessageBytes + 1, '\0');
  const ssize_t size = ::recv(socket.number(), message.data(), message.size(), 0);
  message.resize(size < 0 || std::cmp_greater(size, kLongestMessageBytes) ? 0 : size);
  return message;
}

int milliseconds_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

std::string write_answer(const EngineListing& listing, bool can_be_stopped) {
  std::string answer;
  write_field(answer, "model", listing.model);
  write_field(answer, "url", listing.url);
  write_field(answer, "state", listing.state);
  write_field(answer, "device_id", listing.device_id);
  write_field(answer, "device_bytes", std::to_string(listing.device_bytes));
  write_field(answer, "host_bytes", std::to_string(listing.host_bytes));
  write_field(answer, "can_be_stopped", can_be_stopped ? "1" : "0");
  write_field(answer, "is_share", listing.is_share ? "1" : "0");
  write_pools(answer, listing.pools);
  return answer;
}

void read_answer(std::string_view answer, Neighbour& neighbour) {
  EngineListing& listing = neighbour.listing;
  while (!answer.empty()) {
    const std::string_view line = answer.substr(0, answer.find('\n'));
    answer.remove_prefix(std::min(line.size() + 1, answer.size()));
    const std::string_view key = line.substr(0, line.find('='));
    const std::string_view value = line.substr(std::min(key.size() + 1, line.size()));
    if (key == "model") listing.model = value;
    if (key == "url") listing.url = value;
    if (key == "state") listing.state = value;
    if (key == "device_id") listing.device_id = value;
    if (key == "device_bytes") read_number(value, listing.device_bytes);
    if (key == "host_bytes") read_number(value, listing.host_bytes);
    if (key == "can_be_stopped") neighbour.can_be_stopped = value == "1";
    if (key == "is_share") listing.is_share = value == "1";
    if (key == "pool") read_pool(value, listing.pools);
    if (key == "unlisted_pool_count") read_number(value, listing.unlisted_pool_count);
  }
}

}  // namespace plimsoll::neighbours
