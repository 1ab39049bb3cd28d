#include "server/http/http_server.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <deque>
#include <thread>

#include "http/client.h"
#include "http/test_handler.h"
#include "server/http/request_reader.h"
#include "support/error_message.h"

namespace plimsoll::http {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr int64_t kLimitBytes = 16 * kMiB;

std::string get(std::string_view path) {
  return fmt::format("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", path);
}

std::string post_head(size_t length, std::string_view more_lines = "") {
  return fmt::format("POST /echo HTTP/1.1\r\nContent-Length: {}\r\n{}\r\n", length, more_lines);
}

constexpr const char* kChunkedHead = "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

template <typename Condition>
bool eventually(Condition condition) {
  for (int tries = 0; tries < 4000 && !condition(); ++tries) std::this_thread::sleep_for(5ms);
  return condition();
}

class Http : public testing::Test {
 protected:
  int start(HttpOptions options = {}) {
    server.emplace(std::move(options));
    server->start(handler, charge);
    standing_bytes = claim.used_bytes();
    return server->port();
  }

  int64_t charged_bytes() const { return claim.used_bytes() - standing_bytes; }

  Ledger ledger{"the test", kLimitBytes};
  Claim claim = ledger.open_claim();
  std::atomic<int> charge_count = 0;
  ChargeFunction charge = [this](int64_t bytes, std::string_view what) {
    ++charge_count;
    std::optional<Reservation> reservation = claim.try_reserve(Account::kRequests, bytes);
    if (reservation) return std::move(*reservation);
    fail(bytes > kLimitBytes ? ErrorKind::kDoesNotFit : ErrorKind::kOverloaded,
         "no room for {} of {} bytes", what, bytes);
  };
  int64_t standing_bytes = 0;
  TestHandler handler;
  std::optional<HttpServer> server;
};

TEST_F(Http, AnswersPipelinedRequestsInOrderOnOneConnection) {
  Client client(start());
  client.send(post_head(3) + "abc\r\n" + get("/b?x=1") + "GET /c HTTP/1.1\r\nX-No");
  EXPECT_EQ(client.receive().body, "/echoabc");
  EXPECT_THAT(client.receive().head, HasSubstr("X-Query: x=1\r\n"));
  const Received last = client.ask("te: hello\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(last.head, HasSubstr("X-Seen: hello\r\n"));
  EXPECT_TRUE(client.is_closed());
}

TEST_F(Http, ReadsARequestHoweverItIsCut) {
  const std::string text =
      std::string(kChunkedHead) + "3;note=1\r\nabc\r\n10\r\n0123456789abcdef\r\n0\r\nA: b\r\n\r\n";
  for (size_t step = 1; step <= text.size(); ++step) {
    RequestReader reader(charge, kKiB);
    for (size_t at = 0; at < text.size(); at += step) reader.feed(text.substr(at, step));
    ASSERT_EQ(reader.stage(), RequestReader::Stage::kDone) << step;
    const Request request = reader.take();
    EXPECT_EQ(request.body, "abc0123456789abcdef");
    EXPECT_GE(request.body_charge.bytes(), std::ssize(request.body));
    EXPECT_EQ(request.header("a"), std::nullopt);
  }
}

TEST_F(Http, ChargesABodyBeforeAskingForIt) {
  Client client(start());
  client.send(post_head(kMiB, "Expect: 100-continue\r\n"));
  EXPECT_EQ(client.receive_head().status, 100);
  EXPECT_EQ(charged_bytes(), kConnectionBytes + kMiB);
  const std::string body(kMiB, 'b');
  EXPECT_TRUE(client.ask(body).body == "/echo" + body);
  EXPECT_EQ(charged_bytes(), kConnectionBytes);
  client.close();
  EXPECT_TRUE(eventually([&] { return charged_bytes() == 0; }));
}

TEST_F(Http, ABodyIsNotChargedOnceItsHeadIsRefused) {
  Client client(start());
  EXPECT_EQ(client.ask(get("/")).status, 200);
  EXPECT_EQ(client.ask("POST /locked HTTP/1.1\r\nContent-Length: 1048576\r\n\r\n").status, 401);
  EXPECT_LT(ledger.report().highest_charged_bytes, standing_bytes + kMiB);
}

TEST_F(Http, RefusesAnOversizedBodyBeforeItIsSent) {
  const int port = start({.max_body_bytes = 1000});
  const Received reply = Client(port).ask(post_head(1001, "Expect: 100-continue\r\n"));
  EXPECT_EQ(reply.status, 413);
  EXPECT_THAT(reply.body, HasSubstr("has 1001 bytes, but the limit is 1000 bytes"));
  EXPECT_EQ(Client(port).ask(post_head(1000) + std::string(1000, 'b')).status, 200);
  const std::string chunk = "258\r\n" + std::string(600, 'b') + "\r\n";
  EXPECT_THAT(Client(port).ask(kChunkedHead + chunk + chunk).body, HasSubstr("at least 1200"));
}

TEST_F(Http, AClientThatSendsEverythingFirstStillGetsIts413) {
  Client client(start());
  EXPECT_TRUE(client.send(post_head(20 * kMiB) + std::string(20 * kMiB, 'b')));
  const Received reply = client.receive();
  EXPECT_EQ(reply.status, 413);
  EXPECT_THAT(reply.body, HasSubstr("no room for the request body"));
  EXPECT_LT(ledger.report().highest_charged_bytes, kMiB);
}

TEST_F(Http, ARouteCanHaveItsOwnLimitAndFunds) {
  std::atomic<int64_t> own_bytes = 0;
  handler.small_rule = {3,
                        [&](int64_t bytes, std::string_view what) {
                          own_bytes += bytes;
                          return charge(bytes, what);
                        },
                        "--small"};
  Client client(start());
  EXPECT_EQ(client.ask("POST /small HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc").status, 200);
  EXPECT_EQ(client.ask(post_head(4) + "abcd").status, 200);
  EXPECT_EQ(own_bytes, 3);
  EXPECT_THAT(client.ask("POST /small HTTP/1.1\r\nContent-Length: 4\r\n\r\nabcd").body,
              HasSubstr("or raise --small"));
}

TEST_F(Http, PiecesOfAKnownSizeAreNotChunked) {
  Client client(start());
  const Received reply = client.ask(get("/sized?6"));
  EXPECT_THAT(reply.head, HasSubstr("Content-Length: 6\r\n"));
  EXPECT_EQ(reply.body, "abcdef");
  EXPECT_EQ(client.ask(get("/next")).body, "/next");
}

TEST_F(Http, ABodyThatIsNotOfItsPromisedSizeEndsTheConnection) {
  const int port = start();
  for (const char* path : {"/sized?5", "/sized?7"}) {
    Client client(port);
    EXPECT_EQ(client.ask(get(path)).body, "abc");
    EXPECT_TRUE(client.is_closed());
  }
}

TEST_F(Http, RefusesWhatIsNotHttp) {
  const int port = start();
  std::string many_headers = "GET / HTTP/1.1\r\n";
  for (int count = 0; count < 10000; ++count) many_headers += "a:\r\n";
  const std::pair<std::string, int> cases[] = {
      {"\x16\x03\x01 hello\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {post_head(1, "Content-Length: 2\r\n") + "ab", 400},
      {post_head(1, "Transfer-Encoding: chunked\r\n") + "0\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 501},
      {kChunkedHead + std::string("zz\r\n"), 400},
      {kChunkedHead + std::string("ffffffffffffffff\r\n"), 413},
      {kChunkedHead + ("1;" + std::string(200000, 'e')), 431},
      {get("/" + std::string(20000, 'p')), 431},
      {many_headers + "\r\n", 431},
  };
  for (const auto& [text, status] : cases) {
    EXPECT_EQ(Client(port).ask(text).status, status) << text.substr(0, 80);
  }
  EXPECT_EQ(Client(port).ask(get("/throw")).status, 0);
  EXPECT_EQ(Client(port).ask(get("/" + std::string(12000, 'p'))).status, 200);
}

TEST_F(Http, AnswersWithoutABodyWhenMemoryIsFull) {
  const int port = start({.spare_connections = 2});
  const Reservation rest = claim.reserve(Account::kRequests, claim.available_bytes());
  for (int round = 0; round < 5; ++round) {
    const Received health = Client(port).ask(get("/health"));
    EXPECT_EQ(health.status, 200);
    EXPECT_THAT(health.head, HasSubstr("Connection: close"));
    EXPECT_EQ(Client(port).ask(post_head(2) + "{}").status, 429);
  }
  const Client first_idler(port);
  const Client second_idler(port);
  EXPECT_EQ(Client(port).ask(get("/health")).status, 200);
}

TEST_F(Http, StreamsPiecesAsTheyComeAndKeepsTheNextRequest) {
  Client client(start());
  client.send(get("/stream"));
  EXPECT_THAT(client.receive_head().head, HasSubstr("Transfer-Encoding: chunked"));
  client.send(get("/next"));
  for (int count = 0; count < 200; ++count) {
    handler.push(std::to_string(count));
    ASSERT_EQ(client.receive_chunk(), std::to_string(count));
  }
  handler.push("", true);
  EXPECT_EQ(client.receive_chunk(), "");
  EXPECT_EQ(client.receive().body, "/next");
}

TEST_F(Http, KeepsAWakeThatComesWhileTheSocketIsFull) {
  Client client(start());
  client.send(get("/stream"));
  client.receive_head();
  handler.push(std::string(8 * kMiB, 'x'));
  std::this_thread::sleep_for(100ms);
  handler.push("end", true);
  size_t bytes = 0;
  for (std::string chunk; !(chunk = client.receive_chunk()).empty();) bytes += chunk.size();
  EXPECT_EQ(bytes, 8 * kMiB + 3);
}

TEST_F(Http, SpeaksToOldClientsAndAnswersHead) {
  const int port = start();
  Client old(port);
  old.send("GET /stream HTTP/1.0\r\n\r\n");
  ASSERT_TRUE(eventually([&] { return handler.open_replies == 1; }));
  handler.push("plain", true);
  EXPECT_EQ(old.receive().body, "plain");

  Client client(port);
  client.send("HEAD /four HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.receive_head().head, HasSubstr("Content-Length: 5"));
  EXPECT_EQ(client.ask(get("/next")).body, "/next");
}

TEST_F(Http, NoticesAClientThatLeavesInSilence) {
  const int port = start();
  for (const char* path : {"/stream", "/silent"}) {
    for (const std::string& pipelined : {std::string(), get("/next")}) {
      Client client(port);
      client.send(get(path));
      ASSERT_TRUE(eventually([&] { return handler.open_replies == 1; }));
      if (path == std::string_view("/stream")) client.receive_head();
      client.send(pipelined);
      std::this_thread::sleep_for(30ms);
      EXPECT_EQ(handler.open_replies, 1);
      client.close();
      ASSERT_TRUE(eventually([&] { return handler.open_replies == 0; })) << path << pipelined;
    }
  }
  server.reset();
  handler.push("a wake after the server has gone is harmless");
}

TEST_F(Http, StopsPullingForAClientThatDoesNotReadAndThenDropsIt) {
  Client client(start({.write_timeout = 300ms}));
  client.send(get("/endless"));
  ASSERT_TRUE(eventually([&] { return handler.endless_pulls > 0; }));
  EXPECT_TRUE(eventually([&] { return handler.open_replies == 0; }));
  EXPECT_LT(handler.endless_pulls * TestHandler::kEndlessPieceBytes, 2 * kMiB);
}

TEST_F(Http, TimesOutIdleAndSlowClients) {
  const int port = start({.idle_timeout = 500ms, .header_timeout = 100ms, .read_timeout = 100ms});
  const Client idle(port);
  EXPECT_EQ(Client(port).ask("GET / HT").status, 408);
  EXPECT_THAT(Client(port).ask(post_head(10) + "abc").body, HasSubstr("only 3 bytes"));

  Client trickler(port);
  trickler.send(post_head(20));
  for (int count = 0; count < 20; ++count) {
    trickler.send("b");
    std::this_thread::sleep_for(25ms);
  }
  EXPECT_EQ(trickler.receive().status, 408);
  EXPECT_TRUE(idle.is_closed());
}

TEST_F(Http, ShutdownTellsOpenRequestsWhy) {
  const int port = start();
  Client idle(port), uploading(port), streaming(port), waiting(port), not_reading(port);
  idle.ask(get("/"));
  uploading.send(post_head(10, "Expect: 100-continue\r\n"));
  uploading.receive_head();
  streaming.send(get("/stream"));
  waiting.send(get("/silent"));
  not_reading.send(get("/endless"));
  ASSERT_TRUE(eventually([&] { return handler.open_replies == 3; }));
  server.reset();
  EXPECT_EQ(claim.used_bytes(), 0);
  EXPECT_TRUE(idle.is_closed());
  EXPECT_EQ(uploading.receive().status, 503);
  EXPECT_EQ(streaming.receive().body, "the server is shutting down");
  EXPECT_EQ(waiting.receive().status, 503);
}

TEST_F(Http, HoldsManyStreamsForTheirChargeAlone) {
  const int port = start();
  std::deque<Client> clients;
  for (int count = 0; count < 400; ++count) clients.emplace_back(port).send(get("/stream"));
  ASSERT_TRUE(eventually([&] { return handler.open_replies == 400; }));
  EXPECT_TRUE(eventually([&] { return charged_bytes() == 400 * kConnectionBytes; }));
  EXPECT_EQ(Client(port).ask(get("/health")).status, 200);
  clients.clear();
  EXPECT_TRUE(eventually([&] { return handler.open_replies == 0 && charged_bytes() == 0; }));
}

// Holds its I/O thread inside /gate, so that a test can line up what the thread finds next.
class TurnCounter final : public Handler {
 public:
  std::unique_ptr<Reply> answer(Request request, Waker wake) override {
    if (request.path == "/stream") {
      wakers.push_back(std::move(wake));
      return std::make_unique<CountedReply>(pulls);
    }
    if (request.path == "/gate") {
      is_at_gate = true;
      is_at_gate.wait(true);
      pulls = 0;
    }
    return whole_reply({}, std::to_string(pulls));
  }

  std::unique_ptr<Reply> refuse(const Request&, const Refusal&) override { return nullptr; }

  std::vector<Waker> wakers;
  std::atomic<int> pulls = 0;
  std::atomic<bool> is_at_gate = false;

 private:
  struct CountedReply final : Reply {
    explicit CountedReply(std::atomic<int>& count) : pulls(count) {}
    std::optional<ReplyHead> head() override { return ReplyHead{}; }
    Piece pull() override {
      ++pulls;
      return {"", Flow::kWait};
    }
    std::atomic<int>& pulls;
  };
};

TEST_F(Http, ANewRequestDoesNotWaitForEveryWokenStream) {
  constexpr int kStreams = 400;
  TurnCounter counter;
  HttpServer single({.thread_count = 1});
  single.start(counter, charge);
  std::deque<Client> streams;
  for (int count = 0; count < kStreams; ++count) {
    streams.emplace_back(single.port()).send(get("/stream"));
    ASSERT_EQ(streams.back().receive_head().status, 200);
  }
  Client gate(single.port());
  gate.send(get("/gate"));
  ASSERT_TRUE(eventually([&] { return counter.is_at_gate.load(); }));
  for (const Waker& wake : counter.wakers) wake();
  Client probe(single.port());
  probe.send(get("/pulls"));
  counter.is_at_gate = false;
  counter.is_at_gate.notify_one();
  EXPECT_LT(std::stoi(probe.receive().body), kStreams / 2);
  EXPECT_TRUE(eventually([&] { return counter.pulls >= kStreams; }));
}

TEST_F(Http, WaitsWithoutSpinningWhenDescriptorsRunOut) {
  const int port = start();
  Client(port).ask(get("/"));
  Client client;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_EQ(limit.rlim_cur, limit.rlim_max);
  const rlimit exhausted{3, limit.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &exhausted);
  charge_count = 0;
  const auto began = std::chrono::steady_clock::now();
  client.connect(port);
  std::this_thread::sleep_for(200ms);
  const int attempts = charge_count;  // each attempt to accept begins with a charge
  const auto elapsed = std::chrono::steady_clock::now() - began;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_LT(attempts, elapsed / 5ms);
  EXPECT_EQ(client.ask(get("/")).status, 200);
}

TEST_F(Http, ExplainsABusyPortAndABadHost) {
  const HttpServer holder({});
  EXPECT_THAT(error_message([&] { HttpServer({.port = holder.port()}); }),
              HasSubstr(fmt::format("port {}: the port is already in use", holder.port())));
  // An empty name fails without a look-up.
  EXPECT_THAT(error_message([] { HttpServer({.host = ""}); }), HasSubstr("give --host an address"));
  EXPECT_THAT(error_message([] { HttpServer({.port = 70000}); }), HasSubstr("not 70000"));
}

TEST(HttpHead, AValueCannotAddHeaders) {
  EXPECT_EQ(format_head({.headers = {{"A", "b\r\nC: d"}}}, ""),
            "HTTP/1.1 200 OK\r\nA: b  C: d\r\n\r\n");
}

}  // namespace
}  // namespace plimsoll::http
