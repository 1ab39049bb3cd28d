#include "server/message_writer.h"

#include <random>
#include <utility>

#include "server/common/json_text.h"
#include "server/written_reply.h"

namespace plimsoll {

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

MessageWriter::MessageWriter(const ReplyOptions& options, std::string_view role, std::string& out)
    : options_(options),
      out_(out),
      role_(json_string(role)),
      call_id_prefix_(options.parsing.tools ? "call_" + random_id() : "") {}

void MessageWriter::append_role() {
  out_.append(R"(,"delta":{"role":)").append(role_).append(R"(,"content":""})");
}

void MessageWriter::append_key(std::string_view name) {
  out_.append(std::exchange(has_member_, true) ? ",\"" : "\"").append(name).append("\":");
}

Writing MessageWriter::write(MessageView message) {
  has_member_ = !options_.stream;
  if (options_.stream) {
    out_ += R"(,"delta":{)";
  } else {
    out_.append(R"(,"message":{"role":)").append(role_).append(R"(,"refusal":null)");
  }
  const bool has_other_parts = !message.reasoning.empty() || !message.calls.empty();
  if (!message.echo.empty() || !message.content.empty() || !has_other_parts) {
    append_key("content");
    co_yield write_string(message.echo, message.content, out_);
  } else if (!options_.stream) {
    out_ += R"(,"content":null)";
  }
  if (!message.reasoning.empty()) {
    append_key("reasoning");
    co_yield write_string(message.reasoning, {}, out_);
  } else if (!options_.stream) {
    out_ += R"(,"reasoning":null)";
  }
  if (!message.calls.empty()) co_yield write_calls(message);
  out_ += '}';
}

Writing MessageWriter::write_calls(MessageView message) {
  if (options_.uses_function_call) {
    append_key("function_call");
    co_yield write_function(message.calls.front());
    co_return;
  }
  append_key("tool_calls");
  for (const ToolCallDelta& call : message.calls) {
    out_ += &call == message.calls.data() ? "[{" : ",{";
    if (options_.stream) out_ += fmt::format(R"("index":{},)", call.index);
    if (!call.name.empty()) {
      out_ += fmt::format(R"("id":"{}{:03x}{:05x}","type":"function",)", call_id_prefix_,
                          message.choice_index, call.index);
    }
    out_ += R"("function":)";
    co_yield write_function(call);
    out_ += '}';
  }
  out_ += ']';
}

Writing MessageWriter::write_function(const ToolCallDelta& call) {
  out_ += '{';
  if (!call.name.empty()) {
    out_ += R"("name":)";
    co_yield write_string(call.name, {}, out_);
    out_ += ',';
  }
  out_ += R"("arguments":)";
  co_yield write_string(call.arguments, {}, out_);
  out_ += '}';
}

}  // namespace plimsoll
