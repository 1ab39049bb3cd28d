#pragma once

#include <string_view>
#include <utility>

#include "engine/engine.h"

namespace plimsoll {

// All that the server holds for one request, as one charge. So a request whose parts can never fit
// together is told so, instead of being asked to try again.
class RequestMemory {
 public:
  RequestMemory(const Engine& engine, Reservation charge)
      : engine_(engine), charge_(std::move(charge)) {}

  int64_t bytes() const { return charge_.bytes(); }

  void add(int64_t bytes, std::string_view what) {
    if (charge_.bytes() == 0) {
      charge_ = engine_.charge_request(bytes, what);
    } else {
      engine_.grow_request_charge(charge_, charge_.bytes() + bytes, what);
    }
  }

  void release(int64_t bytes) { PLIMSOLL_CHECK(charge_.try_resize(charge_.bytes() - bytes)); }

  // Hands over `bytes` of the charge, and releases the rest.
  Reservation keep(int64_t bytes) && {
    release(charge_.bytes() - bytes);
    return std::move(charge_);
  }

 private:
  const Engine& engine_;
  Reservation charge_;
};

}  // namespace plimsoll
