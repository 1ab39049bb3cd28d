#include "server/kserve/infer_reply.h"

#include <algorithm>
#include <utility>

#include "server/common/api_error.h"
#include "server/common/json_text.h"
#include "server/kserve/json_tensor.h"
#include "server/kserve/reports.h"

namespace plimsoll::kserve {
namespace {

// Pages for a text of which only a bound is known. Those that stay untouched cost nothing.
class LargeText {
 public:
  LargeText(const PipelineService& service, int64_t bound_bytes, std::string_view what)
      : charge_(service.charge_request(HostBuffer::bytes_for(bound_bytes), what)),
        buffer_(bound_bytes) {}

  std::span<char> room() const { return buffer_.as<char>(); }

  std::string_view finish(int64_t bytes) {
    PLIMSOLL_CHECK(charge_.try_resize(HostBuffer::bytes_for(bytes)));
    return {room().data(), static_cast<size_t>(bytes)};
  }

 private:
  Reservation charge_;
  HostBuffer buffer_;
};

// The reply's JSON, cut where the arrays of data belong.
std::vector<std::string> write_frame(const InferResult& result, const ReplyStyle& style) {
  std::vector<std::string> parts(1, "{");
  if (!style.id.empty()) parts.back() += fmt::format(R"("id":{},)", json_string(style.id));
  parts.back() += fmt::format(R"("model_name":{},"model_version":"{}","outputs":[)",
                              json_string(result.model.name), result.model.version);
  for (size_t at = 0; at < result.outputs.size(); ++at) {
    const auto& [name, tensor] = result.outputs[at];
    append_separator(at, parts.back());
    parts.back() += "{" + tensor_fields(name, tensor.shape.type, tensor.shape.extents);
    if (style.sends_binary(at)) {
      parts.back() +=
          fmt::format(R"(,"parameters":{{"binary_data_size":{}}}}})", tensor.bytes.size());
    } else {
      parts.back() += R"(,"data":)";
      parts.emplace_back("}");
    }
  }
  parts.back() += "]}";
  return parts;
}

void add_json(const PipelineService& service, std::vector<std::string> frame,
              const std::vector<const TensorView*>& tensors, Message& message) {
  if (tensors.empty()) {
    const auto text = std::make_shared<std::string>(std::move(frame.front()));
    message.pieces.push_back(*text);
    message.owners.push_back(text);
    return;
  }
  int64_t bound_bytes = 0;
  for (const std::string& part : frame) bound_bytes += std::ssize(part);
  for (const TensorView* tensor : tensors) bound_bytes += json_tensor_bytes_bound(*tensor);
  const auto text = std::make_shared<LargeText>(
      service, bound_bytes, "the outputs as JSON (binary_data would need no copy)");
  char* out = text->room().data();
  for (size_t at = 0; at < frame.size(); ++at) {
    out = std::ranges::copy(frame[at], out).out;
    if (at < tensors.size()) out = write_json_tensor(*tensors[at], out);
  }
  message.pieces.push_back(text->finish(out - text->room().data()));
  message.owners.push_back(text);
}

}  // namespace

bool is_all_binary(const InferResult& result, const ReplyStyle& style) {
  for (size_t at = 0; at < result.outputs.size(); ++at) {
    if (!style.sends_binary(at)) return false;
  }
  return true;
}

Message write_result(const PipelineService& service, const InferResult& result,
                     const ReplyStyle& style) {
  std::vector<const TensorView*> json_tensors;
  std::vector<std::string_view> binary_tensors;
  for (size_t at = 0; at < result.outputs.size(); ++at) {
    if (style.sends_binary(at)) {
      binary_tensors.push_back(result.outputs[at].tensor.bytes);
    } else {
      json_tensors.push_back(&result.outputs[at].tensor);
    }
  }
  Message message{.head = {.content_type = kJsonContentType}};
  add_json(service, write_frame(result, style), json_tensors, message);
  if (!style.ignored_fields.empty()) {
    message.head.headers.push_back({"X-Plimsoll-Ignored-Fields", style.ignored_fields});
  }
  if (binary_tensors.empty()) return message;
  message.head.content_type = "application/octet-stream";
  message.head.headers.push_back({kJsonLengthHeader, std::to_string(message.body_bytes())});
  message.pieces.insert(message.pieces.end(), binary_tensors.begin(), binary_tensors.end());
  message.owners.push_back(result.output_owner);
  return message;
}

Message compressed(const PipelineService& service, Message message, Encoding encoding) {
  const auto text = std::make_shared<LargeText>(
      service, deflated_bytes_bound(message.body_bytes()) + kDeflaterBytes, "the compressed reply");
  const int64_t bytes = deflate_into(message.pieces, encoding, text->room());
  message.head.headers.push_back(
      {"Content-Encoding", encoding == Encoding::kGzip ? "gzip" : "deflate"});
  return {std::move(message.head), {text->finish(bytes)}, {text}};
}

}  // namespace plimsoll::kserve
