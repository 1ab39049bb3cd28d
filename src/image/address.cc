#include "image/address.h"

#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace plimsoll::image {
namespace {

struct Range {
  std::array<uint8_t, 16> start;
  int prefix_bits;

  bool has(const uint8_t* address) const {
    for (int bit = 0; bit < prefix_bits; ++bit) {
      if (((address[bit / 8] ^ start[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
  }
};

constexpr Range kSpecialIpv4[] = {
    {{0}, 8},                  // this network
    {{10}, 8},                 // private
    {{100, 64}, 10},           // shared by a carrier or a cloud
    {{127}, 8},                // loopback
    {{168, 63, 129, 16}, 32},  // Azure's agent on every host
    {{169, 254}, 16},          // link-local
    {{172, 16}, 12},           // private
    {{192, 0, 0}, 24},         // protocol assignments
    {{192, 0, 2}, 24},         // documentation
    {{192, 88, 99}, 24},       // 6to4 relays
    {{192, 168}, 16},          // private
    {{198, 18}, 15},           // benchmarks
    {{198, 51, 100}, 24},      // documentation
    {{203, 0, 113}, 24},       // documentation
    {{224}, 3},                // multicast, reserved and broadcast
};

constexpr Range kMappedIpv4 = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96};
constexpr Range kNat64 = {{0, 0x64, 0xff, 0x9b}, 96};
constexpr Range k6To4 = {{0x20, 0x02}, 16};
constexpr Range kGlobalUnicast = {{0x20}, 3};
constexpr Range kSpecialGlobalUnicast[] = {
    {{0x20, 0x01}, 23},              // protocol assignments, Teredo among them
    {{0x20, 0x01, 0x0d, 0xb8}, 32},  // documentation
    {{0x3f, 0xff}, 20},              // documentation
};

bool is_in(const auto& ranges, const uint8_t* address) {
  return std::ranges::any_of(ranges, [&](const Range& range) { return range.has(address); });
}

bool is_public_ipv6(const uint8_t* address) {
  if (kMappedIpv4.has(address) || kNat64.has(address)) return !is_in(kSpecialIpv4, address + 12);
  if (k6To4.has(address)) return !is_in(kSpecialIpv4, address + 2);
  return kGlobalUnicast.has(address) && !is_in(kSpecialGlobalUnicast, address);
}

}  // namespace

bool is_public_address(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr& ipv4 = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
    return !is_in(kSpecialIpv4, reinterpret_cast<const uint8_t*>(&ipv4));
  }
  return address.sa_family == AF_INET6 &&
         is_public_ipv6(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr);
}

}  // namespace plimsoll::image
