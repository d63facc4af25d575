#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/services/gateway/harness.h"

namespace larder::gateway {
namespace {

using base::kMiB;
using http::Stage;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using wire::Finished;
using wire::Generate;

constexpr const char* kHello = R"({"messages":[{"role":"user","content":"Hello"}]})";

std::string repeat(std::string_view text, std::size_t count) {
  std::string all;
  for (std::size_t i = 0; i < count; ++i) all += text;
  return all;
}

std::string prompt_of(std::size_t tokens, std::string_view fields = {}, int id = 'a') {
  return fmt::format(R"({{{}"prompt":[{}{}]}})", fields, repeat(fmt::format("{},", id), tokens - 1),
                     id);
}

std::string content_of(std::size_t tokens) {
  return fmt::format(R"({{"content":"{}"}})", repeat("a ", tokens / 2));
}

void score(Harness& harness, const Generate& request, std::uint32_t from, std::uint32_t to) {
  const std::vector<wire::TokenScore> top(*request.top_logprobs, {'b', -1});
  for (std::uint32_t position = from; position < to; ++position) {
    harness.compute->send(wire::Token{request.id, position, 'a', -0.5F, top});
  }
}

struct SmallPool : testing::Test, Harness {
  SmallPool() : Harness({.http = {.pool_bytes = kMiB}}) { start_services(); }

  // It takes nearly all that a new request may.
  void expect_empty() const { await_status(200, "/tokenize", content_of(195'000)); }
};

TEST(Pool, KeepsItsLastEighthForRunningRequests) {
  http::Pool pool{800};
  {
    http::Charge first(pool);
    http::Charge second(pool);
    EXPECT_EQ(first.set(701, Stage::kStarting).value().status, 400);
    EXPECT_FALSE(first.set(700, Stage::kStarting));
    EXPECT_EQ(second.set(1, Stage::kStarting).value().status, 429);
    EXPECT_FALSE(second.set(100, Stage::kRunning));
    EXPECT_EQ(second.set(101, Stage::kRunning).value().status, 429);
    EXPECT_EQ(first.set(801, Stage::kRunning).value().status, 400);
    EXPECT_FALSE(second.set(50, Stage::kStarting));
    second.lower_to(60);
    EXPECT_EQ(pool.held_bytes, 750);
  }
  EXPECT_EQ(pool.held_bytes, 0);
}

TEST(Pool, HasRoomForOrdinaryUse) {
  Harness harness;
  harness.start_services();
  std::vector<std::pair<Client, Generate>> chats;
  for (int i = 0; i < 16; ++i) {
    Client client = harness.ask(kChat, kHello);
    chats.emplace_back(std::move(client), harness.compute->expect<Generate>());
  }
  Client echo = harness.ask(kText, prompt_of(32'000, R"("echo":true,"logprobs":1,)"));
  const auto scored = harness.compute->expect<Generate>();
  score(harness, scored, 1, 32'000);
  harness.compute->send(Finished{scored.id});
  EXPECT_THAT(echo.read().body, HasSubstr(",31999]"));
  for (auto& [client, request] : chats) {
    harness.compute->say(request, "Hi");
    harness.compute->send(Finished{request.id});
    EXPECT_THAT(client.read().body, HasSubstr(R"("content":"Hi")"));
  }
}

TEST(Pool, AChatThatFillsTheContextTakesASixteenth) {
  Harness harness({.http = {.pool_bytes = http::Limits().pool_bytes / 16}});
  harness.start_services();
  Client client = harness.ask(kChat, kHello);
  const auto request = harness.compute->expect<Generate>();
  const std::string answer = repeat("abc", kContext).substr(0, request.max_tokens);
  harness.compute->say(request, answer);
  harness.compute->send(Finished{request.id});
  EXPECT_NE(client.read().body.find('"' + answer + '"'), std::string::npos);
}

TEST_F(SmallPool, WhatCouldNeverFitIsToldTheLimit) {
  const std::vector<std::pair<std::string, std::string>> requests = {
      {kText, prompt_of(120'000)},
      {kText, prompt_of(4'000, R"("echo":true,"logprobs":20,)")},
      {kText, prompt_of(50'000, R"("echo":true,"stream":true,)", 1)},  // each is "\u0001"
      {"/tokenize", content_of(250'000)},
      {"/tokenize", content_of(kMiB)},
      {"/detokenize", fmt::format(R"({{"tokens":[{}1]}})", repeat("1,", 150'000))}};
  for (const auto& [path, body] : requests) {
    const Response response = ask(path, body).read();
    EXPECT_EQ(response.status, 400) << path << body.size();
    EXPECT_THAT(response.body, HasSubstr("more than the 896.0 KiB"));
  }
  expect_empty();
}

TEST_F(SmallPool, WhatCouldFitLaterIsToldToRetry) {
  {
    const Client first = ask(kText, prompt_of(80'000));
    compute->expect<Generate>();
    for (const auto& [path, body] : {std::pair{kText, prompt_of(20'000)},
                                     {"/tokenize", content_of(40'000)},
                                     {"/tokenize", "{}" + std::string(300'000, ' ')}}) {
      const Response refused = ask(path, body).read();
      EXPECT_EQ(refused.status, 429) << path << body.size();
      EXPECT_THAT(refused.head, HasSubstr("Retry-After: 1\r\n"));
    }
    EXPECT_EQ(ask("/health").read().status, 200);
  }
  expect_empty();
}

TEST_F(SmallPool, HeadersAreChargedWhileABodyIsAwaited) {
  const std::string head = fmt::format(
      "POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n"
      "X: {}\r\n\r\n",
      std::string(16'000, 'a'));
  std::vector<Client> clients;
  int status = 100;
  while (status == 100 && clients.size() < kMiB / head.size()) {
    clients.push_back(connect());
    clients.back().send(head);
    status = clients.back().read_head().status;
  }
  EXPECT_EQ(status, 429);
  EXPECT_EQ(ask("/health").read().status, 200);
  clients.clear();
  expect_empty();
}

TEST_F(SmallPool, AnAnswerThatOutgrowsItFailsAlone) {
  for (const auto& [other_tokens, status] : {std::pair{0, 400}, {1, 429}}) {
    std::optional<Client> other;
    Generate others{};
    if (other_tokens > 0) {
      other = ask(kText, prompt_of(other_tokens));
      others = compute->expect<Generate>();
    }
    Client client = ask(kText, prompt_of(1, R"("logprobs":20,"max_tokens":-1,)"));
    const auto request = compute->expect<Generate>();
    score(*this, request, 1, 4'000);
    EXPECT_EQ(compute->expect<wire::Cancel>().id, request.id);
    const Response response = client.read();
    EXPECT_EQ(response.status, status);
    EXPECT_THAT(response.body, HasSubstr("1.0 MiB"));
    if (other) {
      compute->say(others, "b");
      compute->send(Finished{others.id});
      EXPECT_THAT(other->read().body, HasSubstr(R"("text":"b")"));
    }
  }
  expect_empty();
}

TEST_F(SmallPool, AStalledStreamEndsWithAnErrorAndGivesItsTokensBack) {
  Client slow = ask(kText, prompt_of(1, R"("logprobs":20,"max_tokens":-1,"stream":true,)"));
  const auto request = compute->expect<Generate>();
  score(*this, request, 1, 60'000);  // as events, more than the kernel's buffers hold
  EXPECT_EQ(compute->expect<wire::Cancel>().id, request.id);
  EXPECT_EQ(ask("/tokenize", content_of(150'000)).read().status, 200);
  const std::string stream = slow.read().body;
  EXPECT_THAT(stream.substr(stream.rfind("data: ")),
              HasSubstr(R"({"error":{"message":"this request needs more than the 1.0 MiB)"));
  expect_empty();
}

TEST_F(SmallPool, AStreamThatIsReadMayBeLargerThanThePool) {
  Client client = ask(kText, prompt_of(6'001, R"("echo":true,"logprobs":20,"stream":true,)"));
  const auto request = compute->expect<Generate>();
  client.read_head();
  for (std::uint32_t from = 1; from < 6'000; from += 1'000) {
    score(*this, request, from, from + 1'000);
    const std::string last = fmt::format("[{}]", from + 999);
    for (std::string chunk; chunk.find(last) == std::string::npos;) {
      chunk = client.read_chunk();
      ASSERT_THAT(chunk, Not(HasSubstr("error")));
    }
  }
  compute->send(Finished{request.id});
  EXPECT_THAT(client.read_chunk(), EndsWith("data: [DONE]\n\n"));
}

TEST(Charge, TextHasNoPartInWhatImagesAdd) {
  http::Pool pool{.limit_bytes = 1000, .media_bytes = 800};
  http::Charge text(pool), other(pool), images(pool);
  EXPECT_FALSE(images.set(700, http::Stage::kRunning));
  EXPECT_FALSE(text.set(150, http::Stage::kRunning, true));
  EXPECT_TRUE(other.set(100, http::Stage::kRunning, true));
  text.lower_to(100);
  EXPECT_FALSE(other.set(100, http::Stage::kRunning, true));
}

}  // namespace
}  // namespace larder::gateway
