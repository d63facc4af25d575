#include <gmock/gmock.h>

#include "tests/services/gateway/harness.h"

namespace larder::gateway {
namespace {

using namespace std::chrono_literals;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kContent = R"({"content":"a</s>"})";
constexpr std::string_view kTokens = R"({"tokens":[97,256]})";

TEST(Http, OneConnectionServesPipelinedRequests) {
  const Harness harness;
  Client client = harness.connect();
  client.ask("/tokenize", kContent).ask("/nowhere").ask("/detokenize/?x=1", kTokens);
  client.send(
      "HEAD /v1/models HTTP/1.1\r\n\r\nGET /v1/models HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_EQ(client.read().body, kTokens);
  EXPECT_EQ(client.read().status, 404);
  EXPECT_EQ(client.read().body, R"({"content":"a</s>","prompt":"a</s>"})");
  EXPECT_EQ(client.read_head().status, 200);
  EXPECT_THAT(client.read().body, HasSubstr(R"("id":"tiny")"));
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST(Http, ContinuesAndReadsAChunkedBodyByteByByte) {
  const Harness harness;
  Client client = harness.connect();
  client.send(
      "POST /tokenize HTTP/1.1\r\nExpect: 100-Continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(client.read_head().status, 100);
  for (const char byte : fmt::format("{:x}\r\n{}\r\n0\r\n\r\n", kContent.size(), kContent)) {
    client.send({&byte, 1});
  }
  EXPECT_EQ(client.read().body, kTokens);
}

TEST(Http, AnOldClientGetsALongReplyWithoutChunks) {
  const Harness harness;
  Client client = harness.connect();
  const std::string body = R"({"content":")" + std::string(30'000, 'a') + "\"}";
  client.send(
      fmt::format("POST /tokenize HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", body.size(), body));
  EXPECT_EQ(client.read_head().status, 200);
  const std::string reply = client.read_until_closed();
  EXPECT_THAT(reply, StartsWith(R"({"tokens":[97,)"));
  EXPECT_THAT(reply, EndsWith(",97]}"));
}

TEST(Http, BadRequestsGetOpenAiErrors) {
  const Harness harness({.http = {.body_bytes = 100}});
  const std::string post = "POST /tokenize HTTP/1.1\r\n";
  const std::string chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {"what is this\r\n\r\n", 400},
      {post + "\r\n", 400},
      {post + "Content-Length: 2\r\n\r\n[]", 400},
      {post + "Content-Length: 4\r\n\r\nnull", 400},
      {"GET /\xff HTTP/1.1\r\n\r\n", 404},
      {"GET /tokenize HTTP/1.1\r\n\r\n", 405},
      {"GET /v1/responses HTTP/1.1\r\nUpgrade: websocket\r\n\r\n", 426},
      {post + "Expect: 100-continue\r\nContent-Length: 101\r\n\r\n", 413},
      {post + "Content-Length: 1000000\r\n\r\n" + std::string(1'000'000, ' '), 413},
      {chunked + "65\r\n" + std::string(101, ' '), 413},
      {post + "Cookie: " + std::string(20'000, 'x') + "\r\n\r\n", 431},
  };
  for (const auto& [request, status] : cases) {
    Client client = harness.connect();
    client.send(request);
    const Response response = client.read();
    EXPECT_EQ(response.status, status) << request.substr(0, 80);
    EXPECT_THAT(response.body, StartsWith(R"({"error":{"message":")"));
  }
  // Newer versions of Beast refuse a chunk's endless line themselves, before our limit is reached.
  Client client = harness.connect();
  client.send(chunked + "1;" + std::string(20'000, 'x'));
  EXPECT_THAT(client.read().status, testing::AnyOf(400, 431));
}

TEST(Http, ConnectionsAreLimited) {
  const Harness harness({.http = {.connections = 1}});
  {
    Client first = harness.ask("/v1/models");
    EXPECT_EQ(first.read().status, 200);
    EXPECT_EQ(harness.ask("/v1/models").read().status, 503);
  }
  harness.await_status(200, "/v1/models");
}

TEST(Http, AnIdleConnectionIsClosed) {
  const Harness harness({.http = {.idle = 20ms}});
  Client client = harness.connect();
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST(Http, RequestsInFlightAreLimited) {
  Harness harness({.requests = 1});
  harness.start_services();
  {
    const Client first = harness.ask("/v1/completions", R"({"prompt":"a"})");
    harness.compute->expect<wire::Generate>();
    const Response refused = harness.ask("/tokenize", kContent).read();
    EXPECT_EQ(refused.status, 429);
    EXPECT_THAT(refused.head, HasSubstr("Retry-After: 1\r\n"));
    EXPECT_EQ(harness.ask("/health").read().status, 200);
  }
  harness.await_status(200, "/tokenize", kContent);
}

TEST(Guard, OnlyThisMachinesNamesAndPagesAreServed) {
  const Harness harness;
  const std::vector<std::pair<std::string, int>> cases = {
      {"Host: LocalHost:80", 200},
      {"Host: [::1]:80", 200},
      {"Host: 127.0.0.1:80\r\nOrigin: http://127.0.0.1:80", 200},
      {"Host: rebound.example", 403},
      {"Host: 127.0.0.1.rebound.example", 403},
      {"Host: localhost\r\nOrigin: https://elsewhere.example", 403},
      {"Host: localhost\r\nOrigin: null", 403},
  };
  for (const auto& [headers, status] : cases) {
    EXPECT_EQ(harness.ask("/v1/models", "", headers + "\r\n").read().status, status) << headers;
  }
}

TEST(Guard, TheKeyIsNeededForAllButHealth) {
  Harness harness({}, {"sesame"});
  harness.start_services();
  const std::vector<std::pair<std::string, int>> cases = {
      {"Bearer sesame", 200}, {"bearer  sesame", 200},      {"Bearer sesam", 401},
      {"Bearer Sesame", 401}, {"Bearer sesamesesame", 401}, {"Bearer", 401},
      {"Basic sesame", 401},
  };
  for (const auto& [value, status] : cases) {
    const std::string header = "Authorization: " + value + "\r\n";
    EXPECT_EQ(harness.ask("/v1/models", "", header).read().status, status) << value;
  }
  EXPECT_EQ(harness.ask("/status").read().status, 401);
  EXPECT_EQ(harness.ask("/health").read().status, 200);
}

TEST(Listener, APortInUseIsNamed) {
  const base::Listener first = base::listen_on("127.0.0.1", 0);
  EXPECT_THAT([&] { base::listen_on("127.0.0.1", first.port); },
              testing::ThrowsMessage<base::Error>(HasSubstr(std::to_string(first.port))));
}

}  // namespace
}  // namespace larder::gateway
