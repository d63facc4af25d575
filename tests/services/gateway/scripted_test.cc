#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/services/gateway/harness.h"

namespace larder::gateway {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using wire::Finish;
using wire::Finished;
using wire::Generate;

std::vector<Json> events_of(const std::string& stream) {
  std::vector<Json> events;
  for (auto at = stream.find("data: {"); at != std::string::npos; at = stream.find("data: {", at)) {
    const std::size_t start = at + 6;
    at = stream.find("\n\n", at);
    events.push_back(Json::parse(stream.substr(start, at - start)));
  }
  return events;
}

std::string text_of(const std::string& stream) {
  std::string text;
  for (const Json& event : events_of(stream)) {
    for (const Json& choice : event.at("choices")) text += choice.at("text").get<std::string>();
  }
  return text;
}

Json choice_of(Client& client) { return Json::parse(client.read().body).at("choices").at(0); }

struct Scripted : testing::Test, Harness {
  Scripted() : Harness({.http = {.heartbeat = 20ms}}) { start_services(); }
};

TEST_F(Scripted, AChatStreamHasOpenAisOrder) {
  Client client = ask(kChat, R"({"messages":[{"role":"user","content":"a"}],"stream":true,
      "stream_options":{"include_usage":true},"return_progress":true})");
  const auto request = compute->expect<Generate>();
  EXPECT_THAT(request.stop_tokens, ElementsAre(kEos, kOtherEos));
  EXPECT_EQ(request.max_tokens, kContext - 7);
  compute->send(wire::Progress{request.id, 3, 7});
  compute->say(request, "\xc3\xa9");
  compute->send(wire::Token{.id = request.id, .position = 9, .token = kOtherEos, .hits = 9});
  compute->send(Finished{request.id, Finish::kStop});

  const std::string stream = client.read().body;
  auto events = events_of(stream);
  ASSERT_EQ(events.size(), 5);
  EXPECT_EQ(events[0]["choices"][0]["delta"]["role"], "assistant");
  EXPECT_EQ(events[1]["prompt_progress"]["processed"], 3);
  EXPECT_EQ(events[2]["choices"][0]["delta"]["content"], "é");
  EXPECT_EQ(events[3]["choices"][0]["finish_reason"], "stop");
  EXPECT_EQ(events[3]["timings"]["expert_hits"], 9);
  EXPECT_EQ(events[4]["choices"], Json::array());
  EXPECT_EQ(events[4]["usage"]["total_tokens"], 10);
  EXPECT_THAT(stream, EndsWith("data: [DONE]\n\n"));
}

TEST_F(Scripted, StreamedAndUnstreamedTextAgree) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a\xff\"\n\xe2\x82", "a\uFFFD\"\n\uFFFD"}, {"almost EN", "almost EN"}, {"", ""}};
  for (const auto& [said, expected] : cases) {
    for (const bool stream : {false, true}) {
      Client client = ask(kText, Json{{"prompt", "p"}, {"stop", "END"}, {"stream", stream}}.dump());
      const auto request = compute->expect<Generate>();
      compute->say(request, said);
      compute->send(Finished{request.id, Finish::kLength});
      EXPECT_EQ(stream ? Json(text_of(client.read().body)) : choice_of(client)["text"], expected);
    }
  }
}

TEST_F(Scripted, AnEchoCarriesExactLogprobs) {
  const float awkward = std::nextafter(-0.1F, 0.0F);
  Client client = ask(kText, R"({"prompt":"é","echo":true,"logprobs":1,"return_token_ids":true})");
  const auto request = compute->expect<Generate>();
  EXPECT_TRUE(request.score_prompt);
  compute->send(wire::Token{request.id, 1, 0xc3, awkward, {{0xc4, -0.0625F}}});
  compute->send(wire::Token{request.id, 2, 0xa9, -INFINITY});
  compute->send(wire::Token{request.id, 3, '!', -2});
  compute->send(Finished{request.id, Finish::kLength});

  Json choice = choice_of(client);
  Json& logprobs = choice["logprobs"];
  EXPECT_EQ(choice["text"], "é!");
  EXPECT_EQ(choice["token_ids"], Json({33}));
  EXPECT_EQ(logprobs["tokens"], Json({"<s>", "bytes:\\xc3", "bytes:\\xa9", "!"}));
  EXPECT_EQ(logprobs["text_offset"], Json({0, 0, 0, 1}));
  EXPECT_TRUE(logprobs["token_logprobs"].at(0).is_null());
  EXPECT_EQ(logprobs["token_logprobs"][1].get<float>(), awkward);
  EXPECT_EQ(logprobs["token_logprobs"][2], -9999);
  EXPECT_EQ(logprobs["top_logprobs"][1].size(), 2);
  EXPECT_EQ(logprobs["top_logprobs"][1]["bytes:\\xc4"], -0.0625);
}

TEST_F(Scripted, AStopStringCancels) {
  Client client = ask(kText, R"({"prompt":"p","stop":["END"]})");
  const auto request = compute->expect<Generate>();
  compute->say(request, "the END and more");
  EXPECT_EQ(compute->expect<wire::Cancel>().id, request.id);
  Json choice = choice_of(client);
  EXPECT_EQ(choice["text"], "the ");
  EXPECT_EQ(choice["finish_reason"], "stop");
}

TEST_F(Scripted, ADisconnectCancelsBeforeAnyToken) {
  for (const char* body : {R"({"prompt":"p"})", R"({"prompt":"p","stream":true})"}) {
    std::optional<Client> client = ask(kText, body);
    const auto request = compute->expect<Generate>();
    client.reset();
    EXPECT_EQ(compute->expect<wire::Cancel>().id, request.id);
  }
}

TEST_F(Scripted, ASilentStreamHasHeartbeats) {
  Client client = ask(kText, R"({"prompt":"p","stream":true})");
  EXPECT_THAT(client.read_head().head, HasSubstr("text/event-stream"));
  for (int beat = 0; beat < 2; ++beat) EXPECT_EQ(client.read_chunk(), ": heartbeat\n\n");
}

TEST_F(Scripted, AFailureIsAStatusOrAnErrorEvent) {
  const auto fail = [&](const char* body) {
    Client client = ask(kText, body);
    const auto request = compute->expect<Generate>();
    compute->say(request, "a");
    compute->send(Finished{request.id, Finish::kFailed, "layer 3 is not finite"});
    return client.read();
  };
  EXPECT_EQ(fail(R"({"prompt":"p"})").status, 500);
  EXPECT_EQ(events_of(fail(R"({"prompt":"p","stream":true})").body).at(1)["error"]["message"],
            "layer 3 is not finite");
}

TEST_F(Scripted, TheContextClampsAnAnswerAndRefusesAPrompt) {
  const Client clamped =
      ask(kText, R"({"prompt":[1,2],"max_tokens":5000000000,"ignore_eos":true})");
  const auto request = compute->expect<Generate>();
  EXPECT_EQ(request.max_tokens, kContext - 2);
  EXPECT_THAT(request.stop_tokens, ElementsAre());

  const Response response = ask(kText, Json{{"prompt", std::string(kContext, 'a')}}.dump()).read();
  EXPECT_EQ(response.status, 400);
  for (const char* word : {"context_length_exceeded", "131073", "131072"}) {
    EXPECT_THAT(response.body, HasSubstr(word));
  }
  for (const char* body :
       {R"({"prompt":[]})", R"({"prompt":[259]})", R"({"prompt":"a","logit_bias":{"-1":1}})"}) {
    EXPECT_EQ(ask(kText, body).read().status, 400) << body;
  }
}

TEST_F(Scripted, ASlowReaderHoldsUpOnlyItself) {
  const std::string answer(30'000, 'a');  // as events, more than the kernel's buffers hold
  Client slow = ask(kText, R"({"prompt":"p","stream":true,"max_tokens":-1,"logprobs":0})");
  const auto first = compute->expect<Generate>();
  compute->say(first, answer);
  compute->send(Finished{first.id});

  Client quick = ask(kText, R"({"prompt":"p"})");
  const auto second = compute->expect<Generate>();
  compute->say(second, "b");
  compute->send(Finished{second.id});
  EXPECT_EQ(choice_of(quick)["text"], "b");

  const std::string stream = slow.read().body;
  std::size_t tokens = 0;
  for (std::size_t at = 0; (at = stream.find(R"("text":"a")", at + 1)) != std::string::npos;) {
    ++tokens;
  }
  EXPECT_EQ(tokens, answer.size());
}

// What has been streamed is known to have reached the gateway.
std::string read_through(Client& client, std::string_view word) {
  std::string stream;
  while (stream.find(word) == std::string::npos) stream += client.read_chunk();
  return stream;
}

TEST_F(Scripted, AnAnswerGoesOnAfterComputeDies) {
  Client client = ask(kText, R"({"prompt":[1,2,3],"stream":true,"echo":true,"logprobs":0})");
  const auto first = compute->expect<Generate>();
  compute->send(wire::Token{first.id, 1, 2, -11});
  client.read_head();
  std::string stream = read_through(client, "[-11]");
  kill_compute();
  start_compute();

  const auto second = compute->expect<Generate>();
  EXPECT_TRUE(second.score_prompt);
  EXPECT_EQ(second.first_scored, 2);
  compute->send(wire::Token{first.id, 1, 2, -11});
  compute->send(wire::Token{first.id, 2, 3, -12});
  compute->say(first, "a");
  stream += read_through(client, R"("text":"a")");
  kill_compute();
  start_compute();

  const auto third = compute->expect<Generate>();
  EXPECT_THAT(third.tokens, ElementsAre(1, 2, 3, 'a'));
  EXPECT_EQ(third.prompt_length, 3);
  EXPECT_EQ(third.sampling.seed, first.sampling.seed);
  EXPECT_FALSE(third.score_prompt);
  compute->say(third, "b");
  compute->send(Finished{third.id});
  stream += read_through(client, "[DONE]");
  EXPECT_EQ(text_of(stream), "\1\2\3ab");
  EXPECT_EQ(events_of(stream).size(), 6);
}

TEST_F(Scripted, AWholeAnswerIsNotSentAgain) {
  Client client = ask(kText, R"({"prompt":[1],"stream":true,"return_token_ids":true})");
  compute->send(wire::Token{compute->expect<Generate>().id, 1, kEos});
  client.read_head();
  read_through(client, "[256]");
  kill_compute();
  EXPECT_THAT(read_through(client, "[DONE]"), HasSubstr(R"("finish_reason":"stop")"));
}

TEST_F(Scripted, ARequestWaitsForComputeButFailsAfterThreeDeaths) {
  kill_compute();
  Client client = ask(kText, R"({"prompt":"p","stream":true})");
  EXPECT_EQ(client.read_head().status, 200);
  for (int death = 0; death < 3; ++death) {
    start_compute();
    compute->expect<Generate>();
    kill_compute();
  }
  EXPECT_THAT(read_through(client, "error"), HasSubstr("died 3 times"));
}

TEST_F(Scripted, TheThirdDeathFallsOnlyOnItsCause) {
  Client innocent = ask(kText, R"({"prompt":"i","stream":true})");
  compute->expect<Generate>();
  Client cause = ask(kText, R"({"prompt":"c","stream":true})");
  compute->expect<Generate>();
  kill_compute();
  start_compute();
  kill_compute();
  start_compute();
  compute->say(compute->expect<Generate>(), "a");
  const auto second = compute->expect<Generate>();
  EXPECT_THAT(second.tokens, ElementsAre(testing::_, 'c'));
  compute->send(wire::Progress{second.id, 0, 2});
  compute->send(wire::Token{second.id - 1, 3, 'b'});
  innocent.read_head();
  read_through(innocent, R"("text":"b")");
  kill_compute();
  cause.read_head();
  EXPECT_THAT(read_through(cause, "error"), HasSubstr("died 3 times"));
  start_compute();
  EXPECT_THAT(compute->expect<Generate>().tokens, ElementsAre(testing::_, 'i', 'a', 'b'));
}

TEST_F(Scripted, DeathsDoNotPutWaitingRequestsBeforeOpenStreams) {
  Client running = ask(kText, R"({"prompt":"r","stream":true})");
  auto first = compute->expect<Generate>();
  const Client waiting = ask(kText, R"({"prompt":"w","stream":true})");
  running.read_head();
  for (int death = 0; death < 4; ++death) {
    EXPECT_EQ(compute->expect<Generate>().tokens.back(), 'w');
    compute->say(first, "a");
    read_through(running, R"("text":"a")");
    kill_compute();
    start_compute();
    first = compute->expect<Generate>();
    EXPECT_EQ(first.tokens.back(), 'a');
  }
}

TEST_F(Scripted, DeathsDoNotAddUpWhileAPromptAdvances) {
  Client client = ask(kText, R"({"prompt":"a long prompt","stream":true,"return_progress":true})");
  client.read_head();
  for (std::uint32_t death = 0; death < 5; ++death) {
    const auto request = compute->expect<Generate>();
    compute->send(wire::Progress{request.id, death + 2, 14, death + 2});
    compute->send(wire::Progress{request.id, death + 3, 14, death + 3});
    read_through(client, R"("cache":2,"processed":)" + std::to_string(death + 3));
    kill_compute();
    start_compute();
  }
  compute->send(Finished{compute->expect<Generate>().id});
  EXPECT_THAT(read_through(client, "[DONE]"), HasSubstr(R"("cache_n":2,)"));
}

TEST(Absence, RequestsAreRefusedBeforeComputeComesAndOnceItStaysAway) {
  const char* body = R"({"prompt":"p"})";
  Harness harness({.links = {.compute_absence = 20ms}});
  EXPECT_EQ(harness.ask(kText, body).read().status, 503);
  harness.start_services();
  Client client = harness.ask(kText, body);
  harness.compute->expect<Generate>();
  harness.kill_compute();
  EXPECT_THAT(client.read().body, HasSubstr("compute has been away"));
  EXPECT_EQ(harness.ask(kText, body).read().status, 503);
}

TEST_F(Scripted, StatusAsksTheLoaderEachTime) {
  for (const std::uint64_t hits : {5, 6}) {
    Client client = ask("/status");
    loader->expect<wire::StatusQuery>();
    loader->send(wire::LoaderStatus{.pid = 11, .hits = hits, .drives = {{"/a\"b", 7}}});
    Json status = Json::parse(client.read().body);
    EXPECT_EQ(status["ready"], true);
    EXPECT_EQ(status["store"]["hits"], hits);
    EXPECT_EQ(status["services"]["compute"]["isa"], "avx2");
    EXPECT_EQ(status["drives"][0]["path"], "/a\"b");
  }
  Client client = ask("/status");
  loader->expect<wire::StatusQuery>();
  loader.reset();
  const Json status = Json::parse(client.read().body);
  EXPECT_EQ(status.at("ready"), false);
  EXPECT_TRUE(status.at("store").is_null());
  EXPECT_TRUE(status.at("services").at("loader").is_null());
  EXPECT_EQ(ask("/health").read().status, 503);
}

}  // namespace
}  // namespace larder::gateway
