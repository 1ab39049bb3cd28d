#include "base/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "base/byte_size.h"
#include "base/log.h"
#include "base/seconds.h"

namespace plimsoll {
namespace {

constexpr const char* kEraseLine = "\x1b[K";

bool stderr_is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

double share_done(int64_t done_bytes, int64_t total_bytes) {
  if (total_bytes <= 0) return 1;
  return std::clamp(static_cast<double>(done_bytes) / static_cast<double>(total_bytes), 0.0, 1.0);
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::ceil(std::clamp(seconds, 0.0, 1e9)));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace

std::string describe_progress(int64_t done_bytes, int64_t total_bytes, double bytes_per_second) {
  const auto percent = static_cast<int>(100 * share_done(done_bytes, total_bytes));
  std::string text = fmt::format("{}% of {}", percent, format_byte_size(total_bytes));
  if (bytes_per_second > 0) {
    const double seconds_left = static_cast<double>(total_bytes - done_bytes) / bytes_per_second;
    text += fmt::format(", {}/s, {} left", format_byte_size(std::llround(bytes_per_second)),
                        format_duration(seconds_left));
  }
  return text;
}

ProgressBar::ProgressBar(std::string label, int64_t total_bytes)
    : label_(std::move(label)), total_bytes_(total_bytes), on_terminal_(stderr_is_terminal()) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_ && last_shown_ != start_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::advance(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_bytes_ += bytes;
  transferred_bytes_ += bytes;
  const Clock::time_point now = Clock::now();
  if (now - last_shown_ >= std::chrono::milliseconds(on_terminal_ ? 200 : 10000)) show(now);
}

void ProgressBar::jump(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_bytes_ += bytes;
}

void ProgressBar::show(Clock::time_point now) {
  last_shown_ = now;
  const double seconds = to_seconds(now - start_);
  const std::string figures = describe_progress(done_bytes_, total_bytes_,
                                                static_cast<double>(transferred_bytes_) / seconds);
  if (!on_terminal_) {
    log_info("{}: {}", label_, figures);
    return;
  }
  constexpr int kBarColumns = 20;
  const auto filled = static_cast<size_t>(kBarColumns * share_done(done_bytes_, total_bytes_));
  std::string line =
      fmt::format("{} [{:<{}}] {}", label_, std::string(filled, '='), kBarColumns, figures);
  // A line that wraps could not be drawn over.
  line.resize(std::min<size_t>(line.size(), terminal_columns() - 1));
  std::fputs(fmt::format("{}{}\r", line, kEraseLine).c_str(), stderr);
}

}  // namespace plimsoll
