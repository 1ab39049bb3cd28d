#include "server/http/request_reader.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <cctype>
#include <limits>
#include <utility>

namespace plimsoll::http {
namespace {

namespace beast = boost::beast;

Reservation charge_or_refuse(const ChargeFunction& charge, int64_t bytes, std::string_view what) {
  try {
    return charge(bytes, what);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kDoesNotFit) throw Refusal(413, error.what());
    throw Refusal(error.kind() == ErrorKind::kOverloaded ? 429 : 503, error.what());
  }
}

[[noreturn]] void refuse_long_head() {
  throw Refusal(431, fmt::format("the request's headers take more than the limit of {}",
                                 format_byte_size(kMaxHeadBytes)));
}

}  // namespace

// Beast's own parser keeps a node for each header, which a hostile head multiplies twentyfold.
class RequestReader::Parser final : public beast::http::basic_parser<true> {
 public:
  explicit Parser(RequestReader& reader) : reader_(reader) {
    header_limit(kMaxHeadBytes);
    body_limit(std::numeric_limits<uint64_t>::max());
    eager(true);
  }

  Request request;
  int version = 11;
  int64_t head_bytes = 0;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void count_head(size_t bytes) {
    head_bytes += static_cast<int64_t>(bytes);
    if (head_bytes > kMaxHeadBytes) refuse_long_head();
    reader_.charge_head(std::ssize(reader_.unparsed_));
  }

  void on_request_impl(beast::http::verb, Text method, Text target, int http_version,
                       Code&) override {
    count_head(method.size() + target.size());
    const size_t mark = target.find('?');
    request.method = method;
    request.path = target.substr(0, mark);
    if (mark != Text::npos) request.query = target.substr(mark + 1);
    version = http_version;
  }

  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    if (is_header_done()) return;  // a trailer
    count_head(name.size() + value.size() + 2);
    std::string& lines = request.header_lines;
    for (const unsigned char letter : name) lines += static_cast<char>(std::tolower(letter));
    lines.append(":").append(value).append("\n");
  }

  void on_header_impl(Code&) override {
    const std::optional<std::string_view> encoding = request.header("transfer-encoding");
    const uint64_t length = content_length().value_or(0);
    request.has_body = encoding || length > 0;
    if (reader_.check_head_) {
      if (const BodyRule* own = reader_.check_head_(request)) rule_ = own;
    }
    if (encoding && !(chunked() && beast::iequals(*encoding, "chunked"))) {
      throw Refusal(501, "the only Transfer-Encoding that is supported is chunked");
    }
    if (length > static_cast<uint64_t>(rule_->max_bytes)) refuse_long_body("", length);
    if (length > 0) grow_body(length);
  }

  void on_chunk_header_impl(uint64_t size, Text, Code&) override {
    const uint64_t limit = rule_->max_bytes;
    const uint64_t held = request.body.size();
    if (size > limit - held) refuse_long_body("at least ", std::max(size, size + held));
    const uint64_t charged = request.body_charge.bytes();
    if (held + size > charged) grow_body(std::clamp(2 * charged, held + size, limit));
  }

  size_t on_body_impl(Text bytes, Code&) override {
    append_to_body(request.body, bytes);
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t, Text bytes, Code& code) override {
    return on_body_impl(bytes, code);
  }

  void on_response_impl(int, Text, int, Code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Code&) override {}
  void on_finish_impl(Code&) override {}

  // The old buffer and the new one are both charged while both exist.
  void grow_body(uint64_t bytes) {
    Reservation charge =
        charge_or_refuse(rule_->charge, static_cast<int64_t>(bytes), "the request body");
    std::string body;
    body.reserve(bytes);
    body.append(request.body);
    request.body = std::move(body);
    request.body_charge = std::move(charge);
  }

  [[noreturn]] void refuse_long_body(std::string_view qualifier, uint64_t bytes) const {
    throw Refusal(
        413, fmt::format("the request body has {}{} bytes, but the limit is {} bytes "
                         "({}); send a smaller request{}{}",
                         qualifier, bytes, rule_->max_bytes, format_byte_size(rule_->max_bytes),
                         rule_->flag.empty() ? "" : ", or raise ", rule_->flag));
  }

  RequestReader& reader_;
  const BodyRule* rule_ = &reader_.usual_rule_;
};

RequestReader::RequestReader(const ChargeFunction& charge, int64_t max_body_bytes,
                             HeadCheck check_head)
    : charge_(charge),
      usual_rule_{max_body_bytes, std::cref(charge)},
      check_head_(std::move(check_head)),
      parser_(std::make_unique<Parser>(*this)) {}

RequestReader::~RequestReader() = default;

void RequestReader::feed(std::string_view bytes) {
  // Only now is the last request answered, and its head gone.
  if (stage() == Stage::kIdle && unparsed_.empty()) head_charge_ = Reservation();
  if (!unparsed_.empty()) {
    charge_head(std::ssize(unparsed_) + std::ssize(bytes));
    bytes = unparsed_.append(bytes);
  }
  bytes.remove_prefix(parse(bytes));
  // Beast does not bound a chunk's extensions or the trailers.
  if (!parser_->is_done() && std::ssize(bytes) > kMaxHeadBytes) refuse_long_head();
  charge_head(std::ssize(bytes));
  std::string(bytes).swap(unparsed_);
}

size_t RequestReader::parse(std::string_view bytes) {
  // Some clients end a body with a line break that its length does not count.
  size_t used = parser_->got_some() ? 0 : std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  while (used < bytes.size() && !parser_->is_done()) {
    beast::error_code code;
    used += parser_->put(boost::asio::const_buffer(&bytes[used], bytes.size() - used), code);
    if (code == beast::http::error::need_more) break;
    if (code == beast::http::error::header_limit) refuse_long_head();
    if (code) throw Refusal(400, "the request is not valid HTTP/1.1: " + code.message());
  }
  return used;
}

void RequestReader::charge_head(int64_t unparsed_bytes) {
  // Strings grow by doubling.
  const int64_t bytes = 2 * (parser_->head_bytes + unparsed_bytes) - kPrepaidBytes;
  if (bytes <= head_charge_.bytes()) return;
  head_charge_ = charge_or_refuse(charge_, bytes + kPrepaidBytes, "the request's headers");
}

RequestReader::Stage RequestReader::stage() const {
  if (parser_->is_done()) return Stage::kDone;
  if (parser_->is_header_done()) return Stage::kBody;
  return parser_->got_some() ? Stage::kHead : Stage::kIdle;
}

int64_t RequestReader::body_bytes() const {
  return std::ssize(parser_->request.body);
}

const Request& RequestReader::request() const {
  return parser_->request;
}

bool RequestReader::expects_continue() const {
  return understands_chunks() &&
         beast::iequals(parser_->request.header("expect").value_or(""), "100-continue");
}

bool RequestReader::keeps_alive() const {
  return understands_chunks() && parser_->keep_alive();
}

bool RequestReader::understands_chunks() const {
  return parser_->version >= 11;
}

Request RequestReader::take() {
  Request request = std::move(parser_->request);
  parser_ = std::make_unique<Parser>(*this);
  return request;
}

}  // namespace plimsoll::http
