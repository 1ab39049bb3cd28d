#include "checkpoint/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <exception>

#include "base/ascii.h"
#include "base/certificates.h"
#include "base/seconds.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

// One request in flight. Exceptions must not unwind through libcurl, so they wait here.
struct Transfer {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response;
  size_t header_bytes = 0;
  bool skipped_body = false;
  Clock::time_point last_heard = Clock::now();
  std::exception_ptr failure;

  template <typename Action>
  bool succeeds(Action action) {
    try {
      action();
      return true;
    } catch (...) {
      failure = std::current_exception();
      return false;
    }
  }
};

void add_header(Transfer& transfer, std::string_view line) {
  constexpr size_t kMostHeaderBytes = 256 << 10;
  if ((transfer.header_bytes += line.size()) > kMostHeaderBytes) {
    fail(ErrorKind::kUnavailable, "{} sent more than {} bytes of headers",
         url_origin(transfer.request.url), kMostHeaderBytes);
  }
  if (line.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(transfer.handle, CURLINFO_RESPONSE_CODE, &status);
    transfer.response = {.status = static_cast<int>(status)};
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    std::string value(line.substr(colon + 1));
    // Values end up in messages, where control characters could drive the terminal.
    std::erase_if(value, [](unsigned char letter) { return letter < ' ' || letter > '~'; });
    value.erase(value.find_last_not_of(' ') + 1).erase(0, value.find_first_not_of(' '));
    transfer.response.headers[lower_case(line.substr(0, colon))] = std::move(value);
  }
}

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  transfer.last_heard = Clock::now();
  return transfer.succeeds([&] { add_header(transfer, {data, size}); }) ? size : 0;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  if (transfer.response.status / 100 != 2) {
    transfer.skipped_body = true;
    return 0;
  }
  const bool taken =
      transfer.succeeds([&] { transfer.request.on_body(transfer.response, {data, size}); });
  transfer.last_heard = Clock::now();
  return taken ? size : 0;
}

int on_progress(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& transfer = *static_cast<Transfer*>(context);
  const HttpRequest& request = transfer.request;
  const bool goes_on = transfer.succeeds([&] {
    if (request.on_wait) request.on_wait();
    if (Clock::now() - transfer.last_heard > request.silence_timeout) {
      throw TransientError(fmt::format("{} sent nothing for {:g} s", url_origin(request.url),
                                       to_seconds(request.silence_timeout)));
    }
  });
  return goes_on ? 0 : 1;
}

using Url = std::unique_ptr<CURLU, void (*)(CURLU*)>;

// A Url with no parts if `text` is malformed.
Url parse_url(const std::string& text) {
  Url url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) url.reset(curl_url());
  return url;
}

std::string url_part(const Url& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
  return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
}

std::string resolve_url(const std::string& base, std::string_view reference) {
  const Url url = parse_url(base);
  const bool is_valid =
      !reference.empty() &&
      curl_url_set(url.get(), CURLUPART_URL, std::string(reference).c_str(), 0) == CURLUE_OK;
  return is_valid ? url_part(url, CURLUPART_URL) : "";
}

[[noreturn]] void fail_transfer(CURLcode code, const std::string& url, std::string_view detail) {
  const std::string message = fmt::format("the request to {} failed: {}", url_origin(url),
                                          detail.empty() ? curl_easy_strerror(code) : detail);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail(ErrorKind::kUnavailable,
         "{}\n  install ca-certificates, or set SSL_CERT_FILE to the authorities to trust",
         message);
  }
  throw TransientError(message);
}

}  // namespace

std::string_view HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::optional<int64_t> HttpResponse::count_header(std::string_view name) const {
  const std::string_view text = header(name);
  int64_t count = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (status != std::errc() || end != text.data() + text.size() || count < 0) return std::nullopt;
  return count;
}

HttpClient::HttpClient() : handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) fail(ErrorKind::kUnavailable, "libcurl failed to start");
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  CURL* handle = handle_.get();
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  for (const std::string& line : request.headers) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  }
  Transfer transfer{handle, request};
  std::array<char, CURL_ERROR_SIZE> detail{};

  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "plimsoll/" PLIMSOLL_VERSION);
  // One stream a connection gains nothing from HTTP/2, whose buffers take megabytes.
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 256L << 10);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);  // or a dead name server outlasts the timeout
#endif
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  if (const auto file = certificate_file()) curl_easy_setopt(handle, CURLOPT_CAINFO, file->c_str());
  if (const auto folder = certificate_folder()) {
    curl_easy_setopt(handle, CURLOPT_CAPATH, folder->c_str());
  }

  const CURLcode code = curl_easy_perform(handle);
  curl_easy_reset(handle);  // forgets the pointers to this frame, and keeps the connection

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK && !transfer.skipped_body) fail_transfer(code, request.url, detail.data());
  if (transfer.response.status / 100 == 3) {
    transfer.response.redirect_url = resolve_url(request.url, transfer.response.header("location"));
  }
  transfer.response.origin = url_origin(request.url);
  return std::move(transfer.response);
}

std::string url_origin(const std::string& url) {
  const Url parsed = parse_url(url);
  const std::string scheme = url_part(parsed, CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  const std::string port = url_part(parsed, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return fmt::format("{}://{}{}{}", scheme, lower_case(url_part(parsed, CURLUPART_HOST)),
                     port.empty() ? "" : ":", port);
}

std::string url_escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_plain = ((letter & 0x80) == 0 && std::isalnum(letter) != 0) ||
                          std::string_view("-._~").find(letter) != std::string::npos ||
                          kept.find(letter) != std::string::npos;
    escaped += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", letter & 0xff);
  }
  return escaped;
}

}  // namespace plimsoll
