#include "checkpoint/hub_client.h"

#include <algorithm>
#include <cctype>
#include <thread>
#include <utility>

#include "base/log.h"
#include "checkpoint/hub_cache.h"

namespace plimsoll {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kMostRedirects = 10;
constexpr int kMostLookupAttempts = 4;
constexpr milliseconds kBriefTimeout = seconds(3);
constexpr int64_t kLargestFileBytes = int64_t{1} << 44;

// Takes the W/ and the quotes off, and checks that the rest is harmless as a file name.
std::optional<std::string> parse_etag(std::string_view text) {
  constexpr size_t kLongestEtag = 128;
  if (text.starts_with("W/")) text.remove_prefix(2);
  std::string etag(text);
  std::erase(etag, '"');
  const bool is_plain = std::ranges::all_of(etag, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  });
  if (etag.empty() || etag.size() > kLongestEtag || !is_plain) return std::nullopt;
  return etag;
}

// Where the body of a response starts within the file.
int64_t body_offset_bytes(const HttpResponse& response, int64_t wanted_offset_bytes) {
  if (response.status != 206) return 0;
  const std::string_view range = response.header("content-range");
  if (!range.starts_with(fmt::format("bytes {}-", wanted_offset_bytes))) {
    throw TransientError(fmt::format("the server was asked for byte {} on, but sent '{:.80}'",
                                     wanted_offset_bytes, range));
  }
  return wanted_offset_bytes;
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string repo_id,
                     std::function<void()> check_cancelled)
    : settings_(std::move(settings)),
      origin_(url_origin(settings_.endpoint)),
      repo_id_(std::move(repo_id)),
      check_cancelled_(std::move(check_cancelled)) {
  if (origin_.empty()) fail_input("HF_ENDPOINT is not an http:// or https:// address");
}

HubLookup HubClient::look_up(const std::string& revision, const std::string& name,
                             Patience patience) {
  if (patience == Patience::kBrief) {
    return look_up_once(revision, name, std::min(settings_.lookup_timeout, kBriefTimeout));
  }
  for (int attempt = 1;; ++attempt) {
    try {
      return look_up_once(revision, name, settings_.lookup_timeout);
    } catch (const TransientError& error) {
      if (attempt == kMostLookupAttempts) {
        fail(ErrorKind::kUnavailable,
             "cannot get {} of {}, after {} attempts: {}\n  check the network, HTTPS_PROXY and "
             "HF_ENDPOINT, then try again",
             name, repo_id_, attempt, error.what());
      }
      log_debug("{}; trying again", error.what());
      wait_to_retry(error, attempt);
    }
  }
}

HubLookup HubClient::look_up_once(const std::string& revision, const std::string& name,
                                  milliseconds timeout) {
  // The hub describes a large file in its redirect to storage, whose own etag means nothing.
  HttpResponse facts;
  const auto lacks_facts = [&](const HttpResponse& response) {
    for (const char* header : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (!response.header(header).empty()) facts.headers.emplace(header, response.header(header));
    }
    return facts.headers.size() < 3;
  };
  const HttpResponse last =
      send({.url = url_of(revision, name), .silence_timeout = timeout}, lacks_facts);
  if (last.status == 404) {
    const std::string_view code = last.header("x-error-code");
    if (code == "EntryNotFound") return {.surely_absent = true};
    if (code.empty()) return {.surely_absent = last.header("x-repo-commit") == revision};
  }
  if (last.status != 200 && last.redirect_url.empty()) fail_refused(last, revision, name);
  if (lacks_facts(last)) {
    facts.headers.emplace("x-linked-etag", last.header("etag"));
    facts.headers.emplace("x-linked-size", last.header("content-length"));
  }

  const std::string commit(facts.header("x-repo-commit"));
  const std::optional<std::string> etag = parse_etag(facts.header("x-linked-etag"));
  const std::optional<int64_t> size_bytes = facts.count_header("x-linked-size");
  if (!is_commit_hash(commit) || (is_commit_hash(revision) && commit != revision) || !etag ||
      size_bytes > kLargestFileBytes) {
    fail(ErrorKind::kUnavailable,
         "{} does not answer as a hub would: for {} of {} at {}, it gave the commit '{:.80}', the "
         "etag '{:.80}' and the size '{:.80}'\n  check HF_ENDPOINT, and that no proxy or sign-in "
         "page is in the way",
         origin_, name, repo_id_, revision, commit, facts.header("x-linked-etag"),
         facts.header("x-linked-size"));
  }
  return {.file = HubFile{name, commit, *etag, size_bytes}};
}

void HubClient::read(const HubFile& file, int64_t offset_bytes, const BodySink& on_bytes) {
  // Always from the hub's own address: the signed one that it redirects to expires.
  HttpRequest request{.url = url_of(file.commit, file.name),
                      .silence_timeout = settings_.stall_timeout};
  if (offset_bytes > 0) request.headers.push_back(fmt::format("Range: bytes={}-", offset_bytes));
  std::optional<int64_t> position_bytes;
  request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
    if (!position_bytes) position_bytes = body_offset_bytes(response, offset_bytes);
    on_bytes(*position_bytes, bytes);
    *position_bytes += std::ssize(bytes);
  };
  const HttpResponse last = send(std::move(request), [](const HttpResponse&) { return true; });
  if (last.status != 200 && last.status != 206) fail_refused(last, file.commit, file.name);
}

void HubClient::wait_to_retry(const TransientError& error, int failure_count) const {
  constexpr seconds kLongestWait(60);
  if (const std::optional<seconds> asked = error.retry_after()) {
    const seconds duration = std::min(*asked, kLongestWait);
    if (duration > seconds(5)) log_warning("{}; waiting {} s", error.what(), duration.count());
    wait(duration);
  } else {
    wait(milliseconds(125) * (1 << failure_count));
  }
}

void HubClient::wait(milliseconds duration) const {
  constexpr milliseconds kSlice(50);
  for (check_cancelled_(); duration.count() > 0; duration -= kSlice) {
    std::this_thread::sleep_for(std::min(duration, kSlice));
    check_cancelled_();
  }
}

std::string HubClient::url_of(std::string_view revision, std::string_view name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repo_id_, url_escape(revision),
                     url_escape(name, "/"));
}

HttpResponse HubClient::send(HttpRequest request,
                             const std::function<bool(const HttpResponse&)>& should_follow) {
  if (!http_) http_.emplace();
  request.on_wait = check_cancelled_;
  request.headers.emplace_back("Accept-Encoding: identity");  // sizes and ranges are the file's own
  std::string origin = origin_;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    HttpRequest hop = request;
    if (origin == origin_ && !settings_.token.empty()) {
      hop.headers.push_back("Authorization: Bearer " + settings_.token);
    }
    HttpResponse response = http_->send(hop);
    if (response.redirect_url.empty() || !should_follow(response)) return response;
    const std::string next = url_origin(response.redirect_url);
    if (next.empty() || (origin.starts_with("https:") && !next.starts_with("https:"))) {
      fail(ErrorKind::kUnavailable, "{} redirected to an unsafe address, {:.60}: check HF_ENDPOINT",
           origin, response.redirect_url);
    }
    origin = next;
    request.url = response.redirect_url;
  }
  fail(ErrorKind::kUnavailable, "{} redirected more than {} times: check HF_ENDPOINT", origin_,
       kMostRedirects);
}

void HubClient::fail_refused(const HttpResponse& response, std::string_view revision,
                             std::string_view name) const {
  const int status = response.status;
  const std::string_view code = response.header("x-error-code");
  const std::string_view reason = response.header("x-error-message");
  const std::string answer = fmt::format("{} answered HTTP {}{}{:.300}", response.origin, status,
                                         reason.empty() ? "" : ": ", reason);
  if (status == 408 || status == 429 || status >= 500) {
    const std::optional<int64_t> wait_seconds = response.count_header("retry-after");
    throw TransientError(answer,
                         wait_seconds ? std::optional(seconds(*wait_seconds)) : std::nullopt);
  }
  if (response.origin != origin_ && code.empty()) {
    fail(ErrorKind::kUnavailable,
         "cannot get {} of {}: {}\n  the hub keeps the file there: check that your proxy or "
         "firewall lets {} through",
         name, repo_id_, answer, response.origin);
  }
  const std::string page = fmt::format("{}/{}", origin_, repo_id_);
  const std::string token_advice =
      settings_.token.empty()
          ? "set HF_TOKEN to an access token, or run `hf auth login`"
          : fmt::format("check that the token in {} may read it", settings_.token_source);
  if (code == "GatedRepo") {
    fail_input("{} is gated\n  ask for access at {}, then {}", repo_id_, page, token_advice);
  }
  if (code == "RevisionNotFound") {
    fail(ErrorKind::kNotFound, "{} has no branch, tag or commit '{}'\n  see those at {}", repo_id_,
         revision, page);
  }
  if (status == 401 && !settings_.token.empty() && code != "RepoNotFound") {
    fail_input(
        "the token in {} was not accepted: {}\n  replace it, or remove it for a public model",
        settings_.token_source, answer);
  }
  // The hub hides private repositories by answering for them as for missing ones.
  if (status == 401 || code == "RepoNotFound") {
    fail(ErrorKind::kNotFound,
         "{} is not a folder here, and {} shows no model of that name\n  check the spelling; for a "
         "private model, {}",
         repo_id_, origin_, token_advice);
  }
  fail(ErrorKind::kUnavailable, "cannot get {} of {}: {}\n  see whether {} is open to you, and {}",
       name, repo_id_, answer, page, token_advice);
}

}  // namespace plimsoll
