// What keeps a client waiting through a long prefill.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/services/gateway/harness.h"

namespace larder::gateway {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

struct Silence : testing::Test, Harness {
  Silence() : Harness({.http = {.heartbeat = 20ms, .silence = 500ms}}) { start_services(); }

  // Returns once the reply has begun, with no token made.
  wire::Generate await_spaces(Client& client) {
    client.ask("/v1/completions", R"({"prompt":"p"})");
    auto request = compute->expect<wire::Generate>();
    const Response begun = client.read_head();
    EXPECT_EQ(begun.status, 200);
    EXPECT_THAT(begun.head, HasSubstr("Content-Type: application/json"));
    for (int beat = 0; beat < 2; ++beat) EXPECT_EQ(client.read_chunk(), " ");
    return request;
  }
};

TEST_F(Silence, AWholeReplyStartsWithSpacesAndTheConnectionServesOn) {
  Client client = connect();
  for (int turn = 0; turn < 2; ++turn) {
    const auto request = await_spaces(client);
    compute->say(request, "ok");
    compute->send(wire::Finished{request.id, wire::Finish::kLength});
    std::string body;
    for (std::string chunk; !(chunk = client.read_chunk()).empty();) body += chunk;
    EXPECT_EQ(nlohmann::json::parse(body).at("choices").at(0).at("text"), "ok");
  }
}

TEST_F(Silence, AnErrorAfterThatBreaksTheReplyOff) {
  Client client = connect();
  const auto request = await_spaces(client);
  compute->send(wire::Finished{request.id, wire::Finish::kFailed, "layer 3 is not finite"});
  const std::string rest = client.read_until_closed();
  EXPECT_THAT(rest, HasSubstr("layer 3 is not finite"));
  EXPECT_THAT(rest, Not(HasSubstr("\r\n0\r\n")));
}

TEST_F(Silence, OllamasStreamHasOnlySpacesBeforeItsFirstLine) {
  Client client = ask("/api/generate", R"({"prompt":"p","raw":true})");
  const auto request = compute->expect<wire::Generate>();
  client.read_head();
  std::string body = client.read_chunk();
  EXPECT_EQ(body, " ");
  compute->say(request, "k");
  while (!body.ends_with('\n')) body += client.read_chunk();
  EXPECT_EQ(nlohmann::json::parse(body).at("response"), "k");
}

TEST_F(Silence, AMessagesStreamHasAnEmptyDeltaAmongItsPings) {
  Client client = ask("/v1/messages", R"({"messages":[{"role":"user","content":"a"}],
      "max_tokens":9,"stream":true})");
  client.read_head();
  EXPECT_THAT(client.read_chunk(), HasSubstr("message_start"));
  for (int round = 0; round < 2; ++round) {
    for (int beat = 1; beat < 500 / 20; ++beat) {
      EXPECT_EQ(client.read_chunk(), "event: ping\ndata: {\"type\":\"ping\"}\n\n");
    }
    EXPECT_EQ(client.read_chunk(),
              "event: message_delta\ndata: "
              R"({"type":"message_delta","delta":{"stop_reason":null,"stop_sequence":null},)"
              R"("usage":{"output_tokens":0}})"
              "\n\n");
  }
}

}  // namespace
}  // namespace larder::gateway
