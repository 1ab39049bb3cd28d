#pragma once

#include "server/kserve/compression.h"
#include "server/kserve/replies.h"
#include "server/kserve/requests.h"

namespace plimsoll::kserve {

// Whether write_result() has only a few names to write.
bool is_all_binary(const InferResult& result, const ReplyStyle& style);

// Binary outputs stay where the pipeline left them.
Message write_result(const PipelineService& service, const InferResult& result,
                     const ReplyStyle& style);

Message compressed(const PipelineService& service, Message message, Encoding encoding);

}  // namespace plimsoll::kserve
