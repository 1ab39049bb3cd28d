#include "server/local_caller.h"

#include <gmock/gmock.h>

#include "server/common/api_error.h"

namespace plimsoll {
namespace {

TEST(LocalCaller, HeadersCannotMakeADistantPeerLocal) {
  http::Request request{.path = "/sleep", .header_lines = "host:localhost:8000\n"};
  EXPECT_THAT([&] { require_local_caller(request, "0.0.0.0"); },
              ::testing::ThrowsMessage<ApiError>(::testing::HasSubstr("loopback")));
  request.is_from_loopback = true;
  EXPECT_NO_THROW(require_local_caller(request, "0.0.0.0"));
}

TEST(LocalCaller, MayUseTheNameThatTheServerListensOn) {
  const http::Request request{.header_lines = "host:models.test:80\n", .is_from_loopback = true};
  EXPECT_NO_THROW(require_local_caller(request, "models.test"));
  EXPECT_THROW(require_local_caller(request, "127.0.0.1"), ApiError);
}

}  // namespace
}  // namespace plimsoll
