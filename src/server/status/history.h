#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "server/http/message.h"

namespace plimsoll::status {

// The limit, the figure measured from outside, then each account.
using PoolFigures = std::array<int64_t, 2 + kAccountCount>;

struct Activity {
  int64_t milliseconds = 0;  // since the server's start
  int64_t generated_tokens = 0;
  int64_t pipeline_samples = 0;
  int64_t running = 0;
  int64_t waiting = 0;
};

struct ChargedText {
  Reservation charge;
  std::string text;
};

// The latest samples, so that a page that is opened after a load still shows it. Any thread may
// use it.
class History {
 public:
  static constexpr int64_t kSampleCount = 300;

  explicit History(http::ChargeFunction charge) : charge_(std::move(charge)) {}

  // The room for a pool is charged when it is first seen. Until that is granted, it is left out.
  void record(const Activity& activity, const std::map<std::string, PoolFigures>& pools);

  // `object`, which is JSON with at least one key, with "samples" added: those that were taken
  // after that time, the oldest first. Throws if many of them cannot be charged.
  ChargedText add_samples(std::string object, int64_t after_milliseconds) const;

 private:
  template <typename Row>
  struct Ring {
    Reservation charge;
    std::vector<Row> rows;  // empty, or kSampleCount
  };

  template <typename Row>
  void store(Ring<Row>& ring, const Row& row);
  void write_sample(int64_t slot, std::string& text) const;

  const http::ChargeFunction charge_;
  mutable std::mutex mutex_;
  int64_t count_ = 0;
  Ring<Activity> activity_;
  std::map<std::string, Ring<PoolFigures>> pools_;  // a row of zeros: the pool was not there
};

}  // namespace plimsoll::status
