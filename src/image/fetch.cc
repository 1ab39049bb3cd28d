#include "image/fetch.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <new>
#include <optional>

#include "base/ascii.h"
#include "base/certificates.h"
#include "base/environment.h"
#include "base/error.h"
#include "image/excerpt.h"

namespace plimsoll::image {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostUrlBytes = 16 * kKiB;
constexpr size_t kMostHeaderBytes = 256 * kKiB;
constexpr int kPollMilliseconds = 50;

// The transfer gets this very object, so no second parser can see another host in the text.
class Url {
 public:
  explicit Url(std::string_view text) : parts_(curl_url(), curl_url_cleanup) {
    if (!parts_) throw std::bad_alloc();
    go_to(text);
  }

  // `text` may be relative to this URL.
  void go_to(std::string_view text) {
    if (text.size() > kMostUrlBytes) fail_input("the URL is over {} bytes long", kMostUrlBytes);
    std::string escaped;
    for (const char letter : text) {
      const bool is_plain = letter != ' ' && letter != '\0';
      escaped += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", letter & 0xff);
    }
    const CURLUcode code =
        curl_url_set(get(), CURLUPART_URL, escaped.c_str(), CURLU_NON_SUPPORT_SCHEME);
    if (code != CURLUE_OK) fail_input("the URL is not valid: {}", curl_url_strerror(code));
  }

  CURLU* get() const { return parts_.get(); }
  std::string scheme() const { return part(CURLUPART_SCHEME); }
  std::string host() const { return part(CURLUPART_HOST); }

  // For messages: the rest of a URL may hold a password or a signature.
  std::string origin() const {
    const std::string port = part(CURLUPART_PORT);
    return excerpt(fmt::format("{}://{}{}{}", scheme(), host(), port.empty() ? "" : ":", port));
  }

 private:
  std::string part(CURLUPart which) const {
    char* text = nullptr;
    if (curl_url_get(get(), which, &text, 0) != CURLUE_OK) return "";
    return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
  }

  std::unique_ptr<CURLU, void (*)(CURLU*)> parts_;
};

std::string plain_host(std::string_view host) {
  if (host.ends_with('.')) host.remove_suffix(1);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return lower_case(host);
}

void check_allowed(const Url& url, const MediaPolicy& policy, bool is_redirect) {
  const std::string_view verb = is_redirect ? "redirects to" : "is at";
  if (url.scheme() != "http" && url.scheme() != "https") {
    fail_input("the URL {} a {}: URL, and only http: and https: are fetched", verb,
               excerpt(url.scheme()));
  }
  const std::string host = plain_host(url.host());
  const auto is_host = [&](const std::string& domain) { return plain_host(domain) == host; };
  if (!policy.allowed_domains.empty() && std::ranges::none_of(policy.allowed_domains, is_host)) {
    fail_input("the URL {} {}, which is not among --allowed-media-domains", verb, excerpt(host));
  }
}

bool environment_names_a_proxy() {
  return std::ranges::any_of(
      std::array{"http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"},
      [](const char* name) { return environment_variable(name).has_value(); });
}

// What all the requests of one fetch share.
struct Fetch {
  const MediaPolicy& policy;
  const std::function<bool()>& is_cancelled;
  FileBuffer& file;
  bool (*is_public)(const sockaddr&);
  Clock::time_point start = Clock::now();
};

// One request, on a connection of its own.
class Request {
 public:
  Request(const Fetch& fetch, const Url& url) : fetch_(fetch), url_(url) {
    if (!multi_ || !easy_) fail(ErrorKind::kUnavailable, "libcurl failed to start");
    CURL* const handle = easy_.get();
    curl_easy_setopt(handle, CURLOPT_CURLU, url.get());
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "plimsoll/" PLIMSOLL_VERSION);
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);  // or a dead name server outlasts the timeout
#endif
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail_.data());
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, this);
    if (!fetch.policy.allow_private_addresses) {
      // A proxy would look the name up by itself, out of this check's sight.
      curl_easy_setopt(handle, CURLOPT_PROXY, "");
      curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, on_socket);
      curl_easy_setopt(handle, CURLOPT_OPENSOCKETDATA, this);
    }
    if (const auto file = certificate_file())
      curl_easy_setopt(handle, CURLOPT_CAINFO, file->c_str());
    if (const auto folder = certificate_folder()) {
      curl_easy_setopt(handle, CURLOPT_CAPATH, folder->c_str());
    }
    curl_multi_add_handle(multi_.get(), handle);
  }
  ~Request() { curl_multi_remove_handle(multi_.get(), easy_.get()); }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Fills the file, or else returns the URL to go to.
  std::optional<std::string> send() {
    const CURLcode code = transfer();
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK && !skipped_body_) fail_transfer(code);
    if (status() == 200) return std::nullopt;
    if (status() / 100 == 3) {
      // CURLINFO_REDIRECT_URL is set only once the body has been read.
      curl_header* location = nullptr;
      if (curl_easy_header(easy_.get(), "location", 0, CURLH_HEADER, -1, &location) == CURLHE_OK) {
        return location->value;
      }
    }
    fail_input("{} answered with HTTP status {}", url_.origin(), status());
  }

 private:
  static curl_socket_t on_socket(void* context, curlsocktype /*purpose*/, curl_sockaddr* address) {
    auto& request = *static_cast<Request*>(context);
    if (!request.fetch_.is_public(address->addr)) {
      request.refused_an_address_ = true;
      return CURL_SOCKET_BAD;
    }
    request.allowed_an_address_ = true;
    return ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  }

  static size_t on_header(char* /*data*/, size_t /*one*/, size_t bytes, void* context) {
    auto& request = *static_cast<Request*>(context);
    request.header_bytes_ += bytes;
    return request.header_bytes_ <= kMostHeaderBytes ? bytes : 0;
  }

  static size_t on_body(char* data, size_t /*one*/, size_t bytes, void* context) {
    auto& request = *static_cast<Request*>(context);
    request.skipped_body_ = request.status() != 200;
    if (request.skipped_body_) return 0;
    try {
      curl_off_t length = -1;
      curl_easy_getinfo(request.easy_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
      if (length >= 0) request.fetch_.file.expect_exactly(length);
      request.fetch_.file.append({data, bytes});
      return bytes;
    } catch (...) {  // it must not unwind through libcurl
      request.failure_ = std::current_exception();
      return 0;
    }
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  CURLcode transfer() {
    while (true) {
      if (fetch_.is_cancelled && fetch_.is_cancelled()) {
        fail(ErrorKind::kUnavailable, "the fetch from {} was cancelled", url_.origin());
      }
      const std::chrono::duration<double> timeout = fetch_.policy.fetch_timeout;
      if (Clock::now() - fetch_.start > timeout) {
        fail_input(
            "{} did not send the file within {:g} s; try again, or raise --image-fetch-timeout{}",
            url_.origin(), timeout.count(), proxy_note());
      }
      int count = 0;
      if (const CURLMcode code = curl_multi_perform(multi_.get(), &count); code != CURLM_OK) {
        fail(ErrorKind::kUnavailable, "libcurl failed: {}", curl_multi_strerror(code));
      }
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count))
        return done->data.result;
      curl_multi_poll(multi_.get(), nullptr, 0, kPollMilliseconds, nullptr);
    }
  }

  std::string_view proxy_note() const {
    const bool may_matter = !fetch_.policy.allow_private_addresses && header_bytes_ == 0;
    return may_matter && environment_names_a_proxy()
               ? " (the environment's proxy is used only with --allow-private-media-addresses)"
               : "";
  }

  [[noreturn]] void fail_transfer(CURLcode code) const {
    if (refused_an_address_ && !allowed_an_address_) {
      fail_input(
          "{} is not at a public address; send the image as a data: URL, or allow such addresses "
          "with --allow-private-media-addresses",
          url_.origin());
    }
    if (header_bytes_ > kMostHeaderBytes) {
      fail_input("{} sent more than {} bytes of headers", url_.origin(), kMostHeaderBytes);
    }
    fail_input("the fetch from {} failed: {}{}", url_.origin(),
               excerpt(detail_[0] == '\0' ? curl_easy_strerror(code) : detail_.data()),
               proxy_note());
  }

  const Fetch& fetch_;
  const Url& url_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  size_t header_bytes_ = 0;
  bool refused_an_address_ = false;
  bool allowed_an_address_ = false;
  bool skipped_body_ = false;
  std::exception_ptr failure_;
  // The easy handle comes first, because making one starts libcurl.
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

}  // namespace

void fetch_url(std::string_view url_text, const MediaPolicy& policy,
               const std::function<bool()>& is_cancelled, FileBuffer& file,
               bool (*is_public)(const sockaddr&)) {
  const Fetch fetch{policy, is_cancelled, file, is_public};
  Url url(url_text);
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    check_allowed(url, policy, redirects > 0);
    const std::optional<std::string> location = Request(fetch, url).send();
    if (!location) return;
    url.go_to(*location);
  }
  fail_input("the URL redirects more than {} times", kMostRedirects);
}

}  // namespace plimsoll::image
