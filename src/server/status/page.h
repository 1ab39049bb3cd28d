#pragma once

#include <memory>

#include "server/http/message.h"

namespace plimsoll::status {

// The files of page/, which the build puts here. The scripts are joined into one.
extern const char* const kPageHtml;
extern const char* const kPageStyle;
extern const char* const kPageScript;

// GET /. It is the same for every server and holds no data, so it needs no key.
std::unique_ptr<http::Reply> page_reply();

}  // namespace plimsoll::status
