#pragma once

#include <algorithm>
#include <chrono>
#include <span>
#include <stdexcept>
#include <vector>

#include "engine/ranks/messages.h"

namespace plimsoll::ranks {

// A rank finds its end of the link here.
inline constexpr int kRankDescriptor = 3;
inline constexpr std::chrono::milliseconds kPulseTime{250};

// The other end has gone, or has taken nothing for longer than the socket's timeout.
class BrokenLink : public std::runtime_error {
 public:
  BrokenLink() : std::runtime_error("the link between a rank and its leader is broken") {}
};

// A message, ready to be sent to any number of ranks. It keeps its memory from one to the next.
class Message {
 public:
  template <typename Body>
  const Message& set(Kind kind, const Body& body) {
    constexpr size_t kHeadBytes = sizeof(Kind) + sizeof(size_t);
    size_t body_bytes = 0;
    encode(body, [&](std::span<const std::byte> run) { body_bytes += run.size(); });
    bytes_.clear();
    bytes_.reserve(kHeadBytes + body_bytes);
    const auto append = [&](std::span<const std::byte> run) {
      bytes_.insert(bytes_.end(), run.begin(), run.end());
    };
    encode(kind, append);
    encode(body_bytes, append);
    encode(body, append);
    return *this;
  }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

// What a Message has after its kind.
struct Body {
  template <typename T>
  void read_into(T& value) const {
    std::span<const std::byte> rest = bytes;
    decode(value, [&](std::span<std::byte> run) {
      PLIMSOLL_CHECK(run.size() <= rest.size());
      std::ranges::copy(rest.first(run.size()), run.begin());
      rest = rest.subspan(run.size());
    });
  }

  template <typename T>
  T as() const {
    T value{};
    read_into(value);
    return value;
  }

  std::vector<std::byte> bytes;
};

// One end of a stream socket, which it owns. One thread may send while another receives.
class Link {
 public:
  explicit Link(int descriptor) : descriptor_(descriptor) {}
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // All but the last throw BrokenLink.
  void send(std::span<const std::byte> bytes) const;
  void receive(std::span<std::byte> bytes) const;
  Kind receive(Body& body) const;
  // Whether receiving would begin at once, or fail.
  bool has_news_within(std::chrono::microseconds time) const;

 private:
  int descriptor_;
};

}  // namespace plimsoll::ranks
