#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/http_client.h"
#include "checkpoint/hub_settings.h"

namespace plimsoll {

// One file at one commit. Its commit and etag are safe to use as file names.
struct HubFile {
  std::string name;
  std::string commit;
  std::string etag;
  std::optional<int64_t> size_bytes;  // some proxies do not tell
};

struct HubLookup {
  std::optional<HubFile> file;
  // False for a bare 404, which a mirror also gives for a file that it has not copied.
  bool surely_absent = false;
};

// Brief is for when the cache can stand in for an answer: one attempt, with a short timeout.
enum class Patience { kBrief, kFull };

// Speaks to the hub about one repository, from one thread.
class HubClient {
 public:
  // `check_cancelled` is called during every wait, and throws to end it.
  HubClient(HubSettings settings, std::string repo_id, std::function<void()> check_cancelled);

  HubLookup look_up(const std::string& revision, const std::string& name, Patience patience);

  // One attempt to get `file` from `offset_bytes` on. `on_bytes` is told where each piece belongs,
  // since a server may start from 0 instead.
  using BodySink = std::function<void(int64_t offset_bytes, std::string_view bytes)>;
  void read(const HubFile& file, int64_t offset_bytes, const BodySink& on_bytes);

  // Waits longer after each failure in a row, or as long as the server asked.
  void wait_to_retry(const TransientError& error, int failure_count) const;
  void wait(std::chrono::milliseconds duration) const;

 private:
  HubLookup look_up_once(const std::string& revision, const std::string& name,
                         std::chrono::milliseconds timeout);
  std::string url_of(std::string_view revision, std::string_view name) const;
  // Follows redirects for as long as `should_follow` agrees.
  HttpResponse send(HttpRequest request,
                    const std::function<bool(const HttpResponse&)>& should_follow);
  [[noreturn]] void fail_refused(const HttpResponse& response, std::string_view revision,
                                 std::string_view name) const;

  HubSettings settings_;
  std::string origin_;
  std::string repo_id_;
  std::function<void()> check_cancelled_;
  std::optional<HttpClient> http_;  // made on first use: an offline start never needs TLS
};

}  // namespace plimsoll
