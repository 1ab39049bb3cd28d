#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_size.h"
#include "server/http/socket.h"

namespace plimsoll::grpc {

// Gathers many frames for one system call. It is filled only while it is empty.
class Outbox {
 public:
  Outbox() { copies_.reserve(kMostCopiedBytes); }

  bool is_empty() const { return parts_.empty(); }
  bool is_full() const {
    return has_borrowed_ || parts_.size() >= kMostParts || bytes_ >= kMostBytes ||
           copies_.size() + kFrameHeadBytes > kMostCopiedBytes;
  }

  // What finds no room is borrowed instead, and must then last until the outbox is empty.
  void copy(std::string_view bytes) {
    has_borrowed_ = copies_.size() + bytes.size() > kMostCopiedBytes;
    if (has_borrowed_) return refer_to(bytes);
    copies_ += bytes;
    refer_to(std::string_view(copies_).substr(copies_.size() - bytes.size()));
  }

  // `keep` their owner.
  void refer_to(std::string_view bytes) {
    parts_.push_back(bytes);
    bytes_ += std::ssize(bytes);
  }

  void keep(const std::shared_ptr<void>& owner) {
    if (owners_.empty() || owners_.back() != owner) owners_.push_back(owner);
  }

  // Offers the socket what is left. Returns how much it took, or -1 once the peer is gone.
  int64_t flush(int socket) {
    if (is_empty()) return 0;
    if (!http::send_some(socket, parts_)) return -1;
    std::erase(parts_, "");
    const int64_t before_bytes = bytes_;
    bytes_ = 0;
    for (const std::string_view part : parts_) bytes_ += std::ssize(part);
    if (is_empty()) {
      copies_.clear();
      owners_.clear();
      has_borrowed_ = false;
    }
    return before_bytes - bytes_;
  }

  static constexpr size_t kFrameHeadBytes = 9;

 private:
  static constexpr size_t kMostCopiedBytes = 4 * kKiB;
  static constexpr size_t kMostParts = 96;
  static constexpr int64_t kMostBytes = 512 * kKiB;

  std::string copies_;  // never moves
  std::vector<std::string_view> parts_;
  std::vector<std::shared_ptr<void>> owners_;
  int64_t bytes_ = 0;
  bool has_borrowed_ = false;
};

}  // namespace plimsoll::grpc
