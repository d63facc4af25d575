#include "services/gateway/api/response_store.h"

#include <gtest/gtest.h>

namespace larder::gateway::api {
namespace {

constexpr base::Tenant kAnn{1, 0}, kBob{2, 0};

StoredResponse of_size(std::size_t bytes) { return {"{}", std::string(bytes, 'x')}; }

TEST(ResponseStore, ATenantFindsOnlyItsOwn) {
  ResponseStore store;
  ASSERT_TRUE(store.put(kAnn, "a", {"reply", "items"}));
  EXPECT_EQ(store.find(kBob, "a"), nullptr);
  EXPECT_FALSE(store.erase(kBob, "a"));
  const auto found = store.find(kAnn, "a");
  EXPECT_TRUE(store.erase(kAnn, "a"));
  EXPECT_EQ(store.find(kAnn, "a"), nullptr);
  ASSERT_NE(found, nullptr);
  EXPECT_EQ(found->items, "items");
}

TEST(ResponseStore, TheLeastRecentlyUsedGoesFirst) {
  ResponseStore store(35'000);
  for (const char* id : {"a", "b", "c", "c"}) ASSERT_TRUE(store.put(kAnn, id, of_size(10'000)));
  EXPECT_NE(store.find(kAnn, "a"), nullptr);
  EXPECT_FALSE(store.put(kAnn, "huge", of_size(35'000)));
  ASSERT_TRUE(store.put(kAnn, "d", of_size(10'000)));
  EXPECT_EQ(store.find(kAnn, "b"), nullptr);
  for (const char* id : {"a", "c", "d"}) EXPECT_NE(store.find(kAnn, id), nullptr) << id;
}

}  // namespace
}  // namespace larder::gateway::api
