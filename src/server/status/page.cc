#include "server/status/page.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <array>

#include "base/sha256.h"

namespace plimsoll::status {
namespace {

// As a Content-Security-Policy names an inline element.
std::string hash_source(std::string_view text) {
  const Digest digest = sha256(text);
  std::array<unsigned char, 45> base64{};
  EVP_EncodeBlock(base64.data(), digest.data(), digest.size());
  return fmt::format("'sha256-{}'", reinterpret_cast<const char*>(base64.data()));
}

void fill(std::string& html, std::string_view end_tag, std::string_view content) {
  const size_t place = html.find(end_tag);
  PLIMSOLL_CHECK(place != std::string::npos);
  html.insert(place, content);
}

// One document, so that it works at whatever path a proxy gives it, with or without a last slash.
struct Page {
  Page() {
    fill(html, "</style>", kPageStyle);
    fill(html, "</script>", kPageScript);
  }

  std::string html = kPageHtml;
  // With trusted types, the browser refuses every call that would read a string as markup.
  std::string policy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types 'none'",
      hash_source(kPageScript), hash_source(kPageStyle));
};

// Anyone may ask for the page, so no caller gets a copy of its own.
class PageReply final : public http::Reply {
 public:
  explicit PageReply(const Page& page) : page_(page) {}

  std::optional<http::ReplyHead> head() override {
    return http::ReplyHead{.content_type = "text/html; charset=utf-8",
                           .headers = {{"Content-Security-Policy", page_.policy},
                                       {"X-Content-Type-Options", "nosniff"},
                                       {"Referrer-Policy", "no-referrer"},
                                       {"Cache-Control", "no-cache"}}};
  }
  http::Piece pull() override { return {page_.html, http::Flow::kEnd}; }

 private:
  const Page& page_;
};

}  // namespace

std::unique_ptr<http::Reply> page_reply() {
  static const Page kPage;
  return std::make_unique<PageReply>(kPage);
}

}  // namespace plimsoll::status
