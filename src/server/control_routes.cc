#include "server/control_routes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>
#include <vector>

#include "server/common/api_error.h"

namespace plimsoll {
namespace {

using Futures = std::vector<std::future<void>>;

// All begin now, so that a client that leaves has not stopped half of them.
template <typename Order, typename... Arguments>
Futures order_each(const std::vector<Engine*>& engines, Order order, Arguments... arguments) {
  Futures futures;
  for (Engine* const engine : engines) futures.push_back((engine->*order)(arguments...));
  return futures;
}

// A 200 once the work is done, or its error. A client that leaves does not cancel the work.
class FutureReply final : public http::Reply {
 public:
  // `sequel`, if there is one, is started when the work has succeeded, and is waited for too.
  explicit FutureReply(Futures work, std::string json = {}, std::function<Futures()> sequel = {})
      : work_(std::move(work)), json_(std::move(json)), sequel_(std::move(sequel)) {}

  std::optional<http::ReplyHead> head() override {
    const auto is_ready = [](const std::future<void>& part) {
      return part.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    };
    if (!reply_ && std::ranges::all_of(work_, is_ready)) {
      try {
        for (std::future<void>& part : work_) part.get();
        if (sequel_) {
          work_ = std::exchange(sequel_, nullptr)();
        } else {
          reply_ =
              http::whole_reply({.content_type = json_.empty() ? "" : kJsonContentType}, json_);
        }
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
  Futures work_;
  std::string json_;
  std::function<Futures()> sequel_;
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
  return text.empty() ? "none" : text;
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

std::vector<std::string_view> booleans() {
  return {"true", "false", "True", "False", "1", "0"};
}

bool is_true(std::string_view value) {
  return value == "true" || value == "True" || value == "1";
}

Unfinished unfinished_of(std::string_view mode) {
  if (mode == "wait") return Unfinished::kWait;
  return mode == "keep" ? Unfinished::kKeep : Unfinished::kAbort;
}

}  // namespace

std::unique_ptr<http::Reply> answer_sleep(const Addressees& to, const http::Request& request) {
  Arguments arguments =
      read_query(request, {{"level", {"0", "1", "2"}}, {"mode", {"abort", "wait", "keep"}}});
  const Unfinished unfinished = unfinished_of(arguments["mode"]);
  if (arguments["level"] == "0") {
    if (to.engines.empty()) refuse_without_engine("Sleep at level 0");
    return std::make_unique<FutureReply>(order_each(to.engines, &Engine::pause, unfinished));
  }
  Futures work = order_each(to.engines, &Engine::sleep, unfinished);
  if (to.pipelines != nullptr) work.push_back(to.pipelines->sleep());
  return std::make_unique<FutureReply>(std::move(work));
}

// Any tag wakes all of it, so waking in stages works too.
std::unique_ptr<http::Reply> answer_wake_up(const Addressees& to, const http::Request& request) {
  read_query(request, {{"tags", {"weights", "kv_cache", "scheduling"}}});
  if (to.pipelines != nullptr) to.pipelines->wake_up();
  return std::make_unique<FutureReply>(order_each(to.engines, &Engine::wake_up));
}

std::unique_ptr<http::Reply> answer_pause(const Addressees& to, const http::Request& request) {
  Arguments arguments = read_query(request, {{"mode", {"abort", "wait", "keep"}},
                                             {"wait_for_inflight_requests", booleans()},
                                             {"clear_cache", booleans()}});
  if (is_true(arguments["wait_for_inflight_requests"])) arguments.emplace("mode", "wait");
  arguments.emplace("clear_cache", "true");
  std::function<Futures()> clear_cache;
  if (is_true(arguments["clear_cache"])) {
    clear_cache = [engines = to.engines] {
      return order_each(engines, &Engine::reset_prefix_cache);
    };
  }
  return std::make_unique<FutureReply>(
      order_each(to.engines, &Engine::pause, unfinished_of(arguments["mode"])),
      R"({"status":"paused"})", std::move(clear_cache));
}

std::unique_ptr<http::Reply> answer_resume(const Addressees& to, const http::Request& request) {
  read_query(request, {});
  return std::make_unique<FutureReply>(order_each(to.engines, &Engine::wake_up),
                                       R"({"status":"resumed"})");
}

// vLLM's switches change nothing: running requests never stand in the way, and no cache is
// external.
std::unique_ptr<http::Reply> answer_reset_prefix_cache(const Addressees& to,
                                                       const http::Request& request) {
  read_query(request, {{"reset_running_requests", booleans()}, {"reset_external", booleans()}});
  return std::make_unique<FutureReply>(order_each(to.engines, &Engine::reset_prefix_cache));
}

std::unique_ptr<http::Reply> answer_reset_mm_cache(const Addressees& to,
                                                   const http::Request& request) {
  read_query(request, {});
  for (Engine* const engine : to.engines) engine->reset_mm_cache();
  return std::make_unique<FutureReply>(Futures());
}

}  // namespace plimsoll
