// Answers the Python tests. A request and its reply are each a line of JSON, and then as many
// bytes as its "bytes" says.

#include <netinet/in.h>

#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "image/decode.h"
#include "image/fetch.h"
#include "image/probe/guards.h"
#include "image/probe/jpeg_writer.h"
#include "image/probe/pipelines.h"
#include "image/resize.h"
#include "image/source.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

ImageSize size_of(const Json& pair) {
  return {pair[0], pair[1]};
}

std::string decode(const Json& request, const std::string& input, Json& reply) {
  const GuardedBuffer file(input);
  ImageHeader header;
  measure(reply["probe_peak_bytes"], [&] { header = probe_image(file.text()); });
  reply["format"] = image_format_name(header.format);
  reply["size"] = {header.size.width, header.size.height};
  reply["work_bytes"] = header.work_bytes;
  if (header.size.pixels() > request.at("most_pixels").get<int64_t>()) return "";

  const Json& colour = request.at("background");
  const Rgb background{colour[0], colour[1], colour[2]};
  const GuardedBuffer rgb(rgb_bytes(header.size));
  measure(reply["peak_bytes"], [&] { decode_image(file.text(), background, rgb.bytes()); });
  return std::string(rgb.text());
}

std::string resize(const Json& request, const std::string& input, Json& reply) {
  const GuardedBuffer pixels(input);
  const PixelView from{pixels.bytes().data(), size_of(request.at("from")), request.at("row_bytes")};
  const ImageSize to = size_of(request.at("to"));
  const Filter filter = request.at("filter") == "BILINEAR"  ? Filter::kBilinear
                        : request.at("filter") == "BICUBIC" ? Filter::kBicubic
                                                            : Filter::kLanczos;
  const int64_t work_bytes = resize_work_bytes(from.size, to, filter);
  reply["work_bytes"] = work_bytes;
  const GuardedBuffer rgb(rgb_bytes(to));
  const GuardedBuffer work(work_bytes + 1);  // so that it is not aligned
  measure(reply["peak_bytes"], [&] {
    resize_image(from, to, filter, rgb.bytes(),
                 std::as_writable_bytes(work.bytes().first(work_bytes)));
  });
  return std::string(rgb.text());
}

// Lets one loopback server play the internet.
bool is_first_loopback_address(const sockaddr& address) {
  return address.sa_family == AF_INET &&
         reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

std::string fetch(const Json& request, const std::string& url, Json& reply) {
  MediaPolicy policy;
  policy.allowed_domains = request.value("domains", policy.allowed_domains);
  policy.allow_private_addresses = request.value("allow_private", false);
  policy.max_file_bytes = request.value("max_bytes", policy.max_file_bytes);
  policy.fetch_timeout = std::chrono::milliseconds(request.value("timeout_ms", 20'000));
  Json& charges = reply["charges"] = Json::array();
  const std::function<void(int64_t)> charge = [&](int64_t bytes) {
    if (bytes > request.value("budget_bytes", bytes)) fail(ErrorKind::kOverloaded, "over budget");
    charges.push_back(bytes);
  };
  const Clock::time_point cancel_time =
      Clock::now() + std::chrono::milliseconds(request.value("cancel_after_ms", 60'000));
  const std::function<bool()> is_cancelled = [&] { return Clock::now() >= cancel_time; };

  if (!request.value("first_loopback_is_public", false)) {
    return read_image_url(url, policy, charge, is_cancelled);
  }
  image::FileBuffer file(policy.max_file_bytes, charge);
  image::fetch_url(url, policy, is_cancelled, file, is_first_loopback_address);
  return file.take();
}

std::string answer(const Json& request, const std::string& input, Json& reply) {
  if (request.at("do") == "decode") return decode(request, input, reply);
  if (request.at("do") == "resize") return resize(request, input, reply);
  if (request.at("do") == "fetch") return fetch(request, input, reply);
  if (request.at("do") == "load") return load_pipeline(request, reply);
  if (request.at("do") == "run") return run_pipeline(request, input, reply);
  return write_jpeg(input, request);
}

void serve() {
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    std::string input(request.at("bytes").get<size_t>(), '\0');
    std::cin.read(input.data(), std::ssize(input));
    Json reply = Json::object();
    std::string output;
    try {
      output = answer(request, input, reply);
    } catch (const Error& error) {
      reply["error"] = error.what();  // dump() throws unless it is UTF-8
      reply["is_invalid_input"] = error.kind() == ErrorKind::kInvalidInput;
    }
    reply["bytes"] = output.size();
    std::cout << reply.dump() << '\n' << output << std::flush;
  }
}

}  // namespace
}  // namespace plimsoll

int main() {
  std::ios::sync_with_stdio(false);
  plimsoll::serve();
}
