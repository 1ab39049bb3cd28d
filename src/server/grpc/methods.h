#pragma once

#include <memory>
#include <string_view>

#include "server/grpc/service.h"

namespace google::protobuf {
class MessageLite;
}

namespace plimsoll::grpc {

// Null if there is none.
const Method* find_method(std::string_view path);
// Throws UNIMPLEMENTED, with the reason if the method is one of Triton's.
[[noreturn]] void refuse_method(std::string_view path);

void run_infer(Service& service, const std::shared_ptr<Message>& request, Exchange& exchange);
void run_stream_infer(Service& service, const std::shared_ptr<Message>& request,
                      Exchange& exchange);
// How a stream tells of a request that failed, and goes on.
std::shared_ptr<Answer> stream_error_answer(const Exchange& exchange);

// A request this short is parsed within the charges of its call and its thread.
inline constexpr int64_t kMostPrepaidRequestBytes = 256;

// Throws if `bytes` are malformed. The charge covers the parsed form.
[[nodiscard]] Reservation parse_charged(const Service& service, std::string_view bytes,
                                        google::protobuf::MessageLite& parsed);
std::shared_ptr<Answer> answer_of(const Service& service,
                                  const google::protobuf::MessageLite& reply);

}  // namespace plimsoll::grpc
