#include <gmock/gmock.h>

#include "services/compute/drafts/ngram_drafter.h"
#include "services/compute/drafts/speculator.h"

namespace larder::compute {
namespace {

using testing::ElementsAre;
using Ids = std::vector<wire::TokenId>;

Ids ngram_drafts(const Ids& tokens) {
  Forecast forecast;
  const Subject subject{.tokens = tokens, .most_drafts = 3, .forecast = &forecast};
  NgramDrafter().propose({&subject, 1}, 0);
  Ids drafts;
  for (const Draft& draft : forecast.drafts()) drafts.push_back(draft.token);
  return drafts;
}

TEST(NgramDrafter, FollowsTheLongestMatchAndOfEqualOnesTheLatest) {
  EXPECT_THAT(ngram_drafts({1, 2, 3, 7, 8, 2, 3, 9, 1, 2, 3}), ElementsAre(7, 8, 2));
  EXPECT_THAT(ngram_drafts({2, 3, 7, 2, 3, 9, 1, 2, 3}), ElementsAre(9, 1, 2));
  EXPECT_THAT(ngram_drafts({4, 5, 4, 5}), ElementsAre(4, 5, 4));
  EXPECT_THAT(ngram_drafts({4, 5, 6, 5}), ElementsAre());
  EXPECT_THAT(ngram_drafts({4}), ElementsAre());
}

TEST(Forecast, LearnsFromDraftsThatWereNeverCheckedButNotPastAWrongOne) {
  const Evidence first{0, 0.5}, second{1, 0.5}, third{2, 0.5};
  Forecast forecast;
  forecast.start_after(Ids{1});
  forecast.add(2, first);
  forecast.add(9, second);
  forecast.add(4, third);
  forecast.start_after(Ids{1, 2, 3, 4});
  EXPECT_GT(forecast.chance(first), 0.5);
  EXPECT_LT(forecast.chance(second), 0.5);
  EXPECT_EQ(forecast.chance(third), 0.5);
}

TEST(Speculator, TheLikeliestDraftsGetTheRows) {
  const Ids unsure{1, 2, 3, 1, 2}, sure(40, 7);
  std::array<Forecast, 2> forecasts;
  const std::array<Subject, 2> subjects{
      {{.tokens = unsure, .most_drafts = 4, .forecast = &forecasts[0]},
       {.tokens = sure, .most_drafts = 3, .forecast = &forecasts[1]}}};
  Speculator speculator(base::Switch::kOn, 4);
  NgramDrafter drafter;
  speculator.add(drafter);
  speculator.plan(subjects);
  EXPECT_EQ(forecasts[0].chosen().size(), 1);
  EXPECT_EQ(forecasts[1].chosen().size(), 3);
}

}  // namespace
}  // namespace larder::compute
