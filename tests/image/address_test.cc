#include "image/address.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <string>

#include "base/error.h"

namespace plimsoll::image {
namespace {

bool is_public(const std::string& text) {
  sockaddr_in ipv4{.sin_family = AF_INET};
  if (::inet_pton(AF_INET, text.c_str(), &ipv4.sin_addr) == 1) {
    return is_public_address(reinterpret_cast<const sockaddr&>(ipv4));
  }
  sockaddr_in6 ipv6{.sin6_family = AF_INET6};
  PLIMSOLL_CHECK(::inet_pton(AF_INET6, text.c_str(), &ipv6.sin6_addr) == 1);
  return is_public_address(reinterpret_cast<const sockaddr&>(ipv6));
}

TEST(Address, SpecialIpv4IsNotPublicHoweverItIsWrapped) {
  for (const std::string address :
       {"0.0.0.0",        "0.255.255.255",   "10.0.0.0",        "10.255.255.255",
        "100.64.0.0",     "100.127.255.255", "127.0.0.1",       "127.255.255.255",
        "168.63.129.16",  "169.254.0.0",     "169.254.255.255", "172.16.0.0",
        "172.31.255.255", "192.0.0.192",     "192.0.2.1",       "192.88.99.1",
        "192.168.0.0",    "192.168.255.255", "198.18.0.0",      "198.19.255.255",
        "198.51.100.1",   "203.0.113.1",     "224.0.0.1",       "240.0.0.1",
        "255.255.255.255"}) {
    for (const char* prefix : {"", "::", "::ffff:", "64:ff9b::"}) {
      EXPECT_FALSE(is_public(prefix + address)) << prefix << address;
    }
  }
}

TEST(Address, TheNeighboursOfThoseRangesArePublic) {
  for (const std::string address :
       {"1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "126.255.255.255",
        "128.0.0.0", "169.253.255.255", "169.255.0.0", "172.15.255.255", "172.32.0.0", "192.0.1.0",
        "192.167.255.255", "192.169.0.0", "198.17.255.255", "198.20.0.0", "223.255.255.255"}) {
    for (const char* prefix : {"", "::ffff:", "64:ff9b::"}) {
      EXPECT_TRUE(is_public(prefix + address)) << prefix << address;
    }
  }
}

TEST(Address, OnlyGlobalUnicastIpv6IsPublic) {
  for (const char* address : {"::", "::1", "fc00::1", "fdff::1", "fe80::1", "fec0::1", "ff02::1",
                              "100::1", "64:ff9b:1::1", "2001::1", "2001:db8::1", "3fff::1",
                              "2002:7f00:1::", "2002:c0a8:101::", "4000::1"}) {
    EXPECT_FALSE(is_public(address)) << address;
  }
  for (const char* address : {"2001:200::1", "2400::1", "2a00::1", "2002:b00:1::"}) {
    EXPECT_TRUE(is_public(address)) << address;
  }
}

TEST(Address, OtherFamiliesAreNotPublic) {
  const sockaddr_storage address{.ss_family = AF_UNIX};
  EXPECT_FALSE(is_public_address(reinterpret_cast<const sockaddr&>(address)));
}

}  // namespace
}  // namespace plimsoll::image
