#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <string>

#include "engine/ranks/link.h"

namespace plimsoll::ranks {

// The word after the program's name that makes it a rank.
inline constexpr std::string_view kRankCommand = "rank";

// A child that runs `plimsoll rank`. The kernel ends it with the thread that has started it.
class RankProcess {
 public:
  // `title` is for whoever lists processes. The link breaks if it stalls for `stall_seconds`.
  RankProcess(const std::string& title, double stall_seconds);
  ~RankProcess();

  pid_t pid() const { return pid_; }
  const Link& link() const { return *link_; }

  // Any thread may call these two.
  void kill();
  bool is_suspended() const;
  // Returns once it has given back all that it held, with words such as "was killed by SIGKILL".
  std::string end();

 private:
  std::unique_ptr<Link> link_;
  pid_t pid_ = 0;
  std::mutex mutex_;
  bool has_ended_ = false;  // and its pid may be another's
};

}  // namespace plimsoll::ranks
