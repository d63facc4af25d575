#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/services/gateway/harness.h"

namespace larder::gateway {
namespace {

using namespace std::chrono_literals;
using enum wire::Stage;
using generation::Activity;
using Json = nlohmann::json;
using testing::HasSubstr;
using testing::Not;

constexpr generation::Instant kStart{};
constexpr const char* kAnnsKey = "x-api-key: ann\r\n";
constexpr const char* kBobsKey = "x-api-key: bob\r\n";

Activity prefill_after_waiting() {
  Activity activity({"req_a", kText}, 6000, kStart);
  activity.take(wire::Outlook{1, kPrefill, 4000});
  activity.take(wire::Progress{1, 4000, 6000, 4000}, kStart + 2s);
  activity.take(wire::Progress{1, 4200, 6000, 4000}, kStart + 4s);
  activity.take(wire::Outlook{1, kPrefill, 4000, 64.5F});
  return activity;
}

TEST(Activity, RatesCountNeitherCachedTokensNorWaiting) {
  Activity activity = prefill_after_waiting();
  EXPECT_EQ(activity.progress_line(kStart + 2s), std::nullopt);
  EXPECT_EQ(
      activity.progress_line(kStart + 4s),
      "req_a: prefill at 4200 of 6000 tokens (4000 reused), 100.0 tok/s, about 1 min 5 s left");
  EXPECT_EQ(activity.progress_line(kStart + 13s), std::nullopt);
  EXPECT_NE(activity.progress_line(kStart + 14s), std::nullopt);
  EXPECT_EQ(activity.last_line("cancelled", kStart + 6s),
            "req_a: /v1/completions, waited 2.0 s, 4200 of 6000 prompt tokens (4000 reused) at "
            "50.0 tok/s, 0 generated, 6.00 s: cancelled");

  activity.take_answer({}, kStart + 42s);
  activity.take_answer({.hits = 7, .misses = 1}, kStart + 44s);
  activity.take_answer({.hits = 5, .misses = 3}, kStart + 46s);
  EXPECT_EQ(activity.progress_line(kStart + 46s), std::nullopt);
  EXPECT_EQ(activity.last_line("stop", kStart + 46s),
            "req_a: /v1/completions, waited 2.0 s, 6000 prompt tokens (4000 reused) at 50.0 tok/s, "
            "3 generated at 0.50 tok/s, 75% cache hits, 46.00 s: stop");
}

struct Listing : testing::Test, Harness {
  Listing() : Harness({}, {"ann", "bob"}) { start_services(); }

  Json status_for(const char* key) {
    Client client = ask("/status", "", key);
    loader->expect<wire::StatusQuery>();
    loader->send(wire::LoaderStatus{});
    return Json::parse(client.read().body);
  }
};

TEST_F(Listing, AKeySeesItsOwnRequestsAndOnlyTheNumberOfTheOthers) {
  Client ann =
      ask(kText, R"({"prompt":"a secret","stream":true,"return_progress":true})", kAnnsKey);
  const wire::RequestId id = compute->expect<wire::Generate>().id;
  const Client bob = ask("/completion", R"({"prompt":"b"})", kBobsKey);
  compute->expect<wire::Generate>();
  compute->send(wire::Outlook{id, kPrefill, 2, 7.0F});
  compute->send(wire::Progress{id, 2, 9, 2});
  compute->send(wire::Progress{id, 5, 9, 2});
  ann.read_head();
  std::string stream;
  while (stream.find(R"("processed":5)") == std::string::npos) stream += ann.read_chunk();
  EXPECT_THAT(stream, HasSubstr(R"("time_left_ms":7000})"));

  Json seen = status_for(kAnnsKey);
  EXPECT_THAT(seen.dump(), Not(HasSubstr("secret")));
  ASSERT_EQ(seen["requests"].size(), 1);
  const Json own = seen["requests"][0];
  EXPECT_EQ(own["state"], "prefill");
  EXPECT_EQ(own["cached_tokens"], 2);
  EXPECT_EQ(own["processed_tokens"], 5);
  EXPECT_EQ(own["seconds_left"], 7);
  EXPECT_EQ(seen["tokens_per_second"]["prefill"], own["tokens_per_second"]);

  seen = status_for(kBobsKey);
  EXPECT_THAT(seen.dump(), Not(HasSubstr(own["id"].get<std::string>())));
  EXPECT_EQ(seen["requests_of_other_keys"], 1);
  ASSERT_EQ(seen["requests"].size(), 1);
  EXPECT_EQ(seen["requests"][0]["state"], "waiting");
  EXPECT_EQ(seen["requests"][0]["route"], "/completion");

  kill_compute();
  seen = status_for(kAnnsKey);
  EXPECT_EQ(seen["reason"], "compute is not ready");
  EXPECT_EQ(seen["requests"][0]["state"], "waiting");
  EXPECT_TRUE(seen["requests"][0]["seconds_left"].is_null());
}

TEST(Health, ASuccessorThatNeverComesIsNoSwap) {
  Harness harness({.links = {.compute_absence = 1h, .swap_silence = 20ms}});
  harness.start_services();
  harness.compute->send(wire::Leaving{});
  harness.kill_compute();
  EXPECT_THAT(harness.ask("/health").read().body, HasSubstr("compute is not ready"));
}

TEST(Health, FollowsTheLoaderThoughNobodyAsksForTheStatus) {
  Harness harness({}, {}, 1ms);
  harness.start_services();
  // The next poll shows that the answer has been taken.
  harness.loader->expect<wire::StatusQuery>();
  const auto health_after = [&](const wire::LoaderStatus& status) {
    harness.loader->send(status);
    harness.loader->expect<wire::StatusQuery>();
    return harness.ask("/health").read();
  };
  const Response lost = health_after({.fault = "it has become shorter"});
  EXPECT_EQ(lost.status, 503);
  EXPECT_THAT(lost.body, HasSubstr("has become shorter"));
  EXPECT_EQ(health_after({}).status, 200);
  harness.kill_compute();
  EXPECT_THAT(health_after({.dense_bytes = 8, .dense_bytes_loaded = 2}).body,
              HasSubstr("loading, 25%"));
}

}  // namespace
}  // namespace larder::gateway
