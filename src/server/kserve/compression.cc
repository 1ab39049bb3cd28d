#include "server/kserve/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <memory>
#include <vector>

#include "base/ascii.h"
#include "server/common/api_error.h"

namespace plimsoll::kserve {
namespace {

constexpr int kGzipWindow = MAX_WBITS + 16;
constexpr int kEitherWindow = MAX_WBITS + 32;
constexpr size_t kMostStepBytes = kGiB;  // zlib counts in 32 bits

using StreamGuard = std::unique_ptr<z_stream, int (*)(z_stream*)>;

std::string lower_case_without_blanks(std::string_view text) {
  std::string plain = lower_case(text);
  std::erase_if(plain, [](char letter) { return letter == ' ' || letter == '\t'; });
  return plain;
}

// Runs `step` once, and takes from both ranges what it used.
template <typename Step>
int advance(z_stream& stream, std::string_view& in, std::span<char>& out, Step step) {
  char nowhere = 0;  // zlib refuses a null pointer, even to no bytes
  const auto in_bytes = static_cast<uInt>(std::min(in.size(), kMostStepBytes));
  const auto out_bytes = static_cast<uInt>(std::min(out.size(), kMostStepBytes));
  stream.next_in = reinterpret_cast<const Bytef*>(in.data());
  stream.avail_in = in_bytes;
  stream.next_out = reinterpret_cast<Bytef*>(out.empty() ? &nowhere : out.data());
  stream.avail_out = out_bytes;
  const int status = step();
  stream.next_out = nullptr;
  in.remove_prefix(in_bytes - stream.avail_in);
  out = out.subspan(out_bytes - stream.avail_out);
  return status;
}

// `room` is told how many bytes have come out, and says where the next ones go.
template <typename Room>
int64_t inflate_all(std::string_view packed, Room room) {
  z_stream stream{};
  if (inflateInit2(&stream, kEitherWindow) != Z_OK) throw std::bad_alloc();
  const StreamGuard guard(&stream, inflateEnd);
  for (int64_t total = 0;;) {
    std::span<char> out = room(total);
    total += std::ssize(out);
    const int status = advance(stream, packed, out, [&] { return inflate(&stream, Z_NO_FLUSH); });
    total -= std::ssize(out);
    if (status == Z_STREAM_END && packed.empty()) return total;
    if (status == Z_STREAM_END) {
      inflateReset(&stream);  // a gzip file may have several members
    } else if (status != Z_OK) {
      fail_input("the request body cannot be decompressed: {}",
                 stream.msg != nullptr ? stream.msg : "it ends too early");
    }
  }
}

}  // namespace

bool is_compressed(const http::Request& request) {
  const std::string name =
      lower_case_without_blanks(request.header("content-encoding").value_or(""));
  if (name.empty() || name == "identity") return false;
  if (name == "gzip" || name == "deflate") return true;
  throw ApiError(
      415,
      fmt::format("the Content-Encoding '{:.100}' is not supported; use gzip or deflate", name));
}

int64_t inflated_bytes(std::string_view packed, int64_t max_bytes) {
  const auto check = [max_bytes](int64_t total) {
    if (total <= max_bytes) return total;
    throw ApiError(413, fmt::format("the request body inflates to more than the limit of {} bytes "
                                    "(--http-max-input-size); send a smaller request",
                                    max_bytes));
  };
  std::vector<char> window(64 * kKiB);
  return check(inflate_all(packed, [&](int64_t total) {
    check(total);
    return std::span(window);
  }));
}

void inflate_into(std::string_view packed, std::span<char> out) {
  inflate_all(packed, [out](int64_t total) { return out.subspan(total); });
}

std::optional<Encoding> accepted_encoding(const http::Request& request) {
  const std::string header =
      lower_case_without_blanks(request.header("accept-encoding").value_or(""));
  std::optional<Encoding> best;
  double best_weight = 0;
  for (std::string_view rest = header; !rest.empty();) {
    const std::string_view choice = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), choice.size() + 1));
    const std::string_view name = choice.substr(0, choice.find(';'));
    double weight = 1;
    if (const size_t mark = choice.find(";q="); mark != std::string_view::npos) {
      std::from_chars(choice.data() + mark + 3, choice.data() + choice.size(), weight);
    }
    if (weight <= best_weight || (name != "gzip" && name != "deflate" && name != "identity"))
      continue;
    best_weight = weight;
    best.reset();
    if (name != "identity") best = name == "gzip" ? Encoding::kGzip : Encoding::kDeflate;
  }
  return best;
}

int64_t deflated_bytes_bound(int64_t bytes) {
  constexpr int64_t kGzipFrameBytes = 18;
  return static_cast<int64_t>(deflateBound(nullptr, bytes)) + kGzipFrameBytes;
}

int64_t deflate_into(std::span<const std::string_view> pieces, Encoding encoding,
                     std::span<char> out) {
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                   encoding == Encoding::kGzip ? kGzipWindow : MAX_WBITS, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const StreamGuard guard(&stream, deflateEnd);
  const int64_t room_bytes = std::ssize(out);
  const auto feed = [&](std::string_view& in, int flush) {
    const int status = advance(stream, in, out, [&] { return deflate(&stream, flush); });
    PLIMSOLL_CHECK(status == Z_OK || status == Z_STREAM_END);
    return status;
  };
  for (std::string_view piece : pieces) {
    while (!piece.empty()) feed(piece, Z_NO_FLUSH);
  }
  for (std::string_view nothing; feed(nothing, Z_FINISH) != Z_STREAM_END;) {
  }
  return room_bytes - std::ssize(out);
}

}  // namespace plimsoll::kserve
