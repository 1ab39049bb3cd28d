#include "server/control_routes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>
#include <vector>

#include "server/api_error.h"

namespace plimsoll {
namespace {

// An empty 200 once the work is done, or its error. A client that leaves does not cancel the work.
class FutureReply final : public http::Reply {
 public:
  explicit FutureReply(std::future<void> work) : work_(std::move(work)) {}

  std::optional<http::ReplyHead> head() override {
    if (!reply_ && work_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      try {
        work_.get();
        reply_ = http::whole_reply({}, "");
      } catch (const std::exception& error) {
        reply_ = ApiError::from(error).reply();
      }
    }
    return reply_ ? reply_->head() : std::nullopt;
  }

  http::Piece pull() override { return reply_->pull(); }

  void interrupt(const Error& reason) override {
    if (!reply_) reply_ = ApiError::from(reason).reply();
  }

  bool needs_polling() const override { return !reply_; }

 private:
  std::future<void> work_;
  std::unique_ptr<http::Reply> reply_;
};

// Each parameter's name, and the values that it may have.
using Parameters = std::map<std::string_view, std::vector<std::string_view>>;
using Arguments = std::map<std::string_view, std::string_view>;

std::string describe(const Parameters& parameters) {
  std::string text;
  for (const auto& [name, values] : parameters) {
    text += fmt::format("{}{}={}", text.empty() ? "?" : "&", name, fmt::join(values, "|"));
  }
  return text;
}

// The last value of each. Nothing is ignored: a misspelt level would give away the wrong memory.
Arguments read_query(const http::Request& request, const Parameters& parameters) {
  if (request.body.find_first_not_of("{} \t\r\n") != std::string::npos) {
    fail_input("{} reads no body; its parameters go in the URL: {}", request.path,
               describe(parameters));
  }
  Arguments arguments;
  for (std::string_view rest = request.query; !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find('&'));
    rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
    if (pair.empty()) continue;
    const std::string_view name = pair.substr(0, pair.find('='));
    const std::string_view value = pair.substr(std::min(name.size() + 1, pair.size()));
    const auto known = parameters.find(name);
    if (known == parameters.end()) {
      refuse_field(name, fmt::format("is not a parameter of {}, which takes {}", request.path,
                                     describe(parameters)));
    }
    if (std::ranges::count(known->second, value) == 0) {
      refuse_field(name, fmt::format("must be one of {}, not '{:.40}'",
                                     fmt::join(known->second, ", "), value));
    }
    arguments[name] = value;
  }
  return arguments;
}

}  // namespace

std::unique_ptr<http::Reply> answer_sleep(Engine& engine, const http::Request& request) {
  Arguments arguments =
      read_query(request, {{"level", {"0", "1", "2"}}, {"mode", {"abort", "wait", "keep"}}});
  Unfinished unfinished = Unfinished::kAbort;
  if (arguments["mode"] == "wait") unfinished = Unfinished::kWait;
  if (arguments["mode"] == "keep") unfinished = Unfinished::kKeep;
  return std::make_unique<FutureReply>(arguments["level"] == "0" ? engine.pause(unfinished)
                                                                 : engine.sleep(unfinished));
}

// Any tag wakes all of it, so waking in stages works too.
std::unique_ptr<http::Reply> answer_wake_up(Engine& engine, const http::Request& request) {
  read_query(request, {{"tags", {"weights", "kv_cache", "scheduling"}}});
  return std::make_unique<FutureReply>(engine.wake_up());
}

// vLLM's switches change nothing: running requests never stand in the way, and no cache is
// external.
std::unique_ptr<http::Reply> answer_reset_prefix_cache(Engine& engine,
                                                       const http::Request& request) {
  const std::vector<std::string_view> booleans = {"true", "false", "True", "False", "1", "0"};
  read_query(request, {{"reset_running_requests", booleans}, {"reset_external", booleans}});
  return std::make_unique<FutureReply>(engine.reset_prefix_cache());
}

bool is_sleeping(const Engine& engine) {
  const EngineState state = engine.state();
  return state == EngineState::kAsleep || state == EngineState::kPaused;
}

}  // namespace plimsoll
