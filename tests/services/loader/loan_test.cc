// Slots that the expert cache lends.

#include <cstring>

#include "tests/services/loader/rig.h"

namespace larder::loader {
namespace {

// Sixteen slots, of which twelve can be lent, for three records each.
class Loans : public testing::Test {
 protected:
  static constexpr std::size_t kRecordBytes = 7000;

  store::Loan& loan() { return rig_.client->loan(); }

  void borrow(std::size_t records) {
    loan().ask(records, kRecordBytes);
    ASSERT_TRUE(loan().wait(60s));
  }

  Ids resident() const {
    Ids ids = span_of_ids(0, 32);
    std::erase_if(ids, [&](std::uint32_t id) { return !rig_.weights.resident(id); });
    return ids;
  }

  Rig rig_{{{32, 1}}, {16}};
};

TEST_F(Loans, TakeFreeSlotsAndThenTheColdestWhichComeBackByHeat) {
  for (std::uint32_t end = 14; end > 0; --end) rig_.use(0, span_of_ids(0, end));  // 0 is hottest
  borrow(6);
  EXPECT_EQ(loan().pieces().size(), 2U);
  EXPECT_EQ(resident(), span_of_ids(0, 14));
  {
    const store::Client::Lease lease(*rig_.client, 0, Ids{13}, Use::kStream);
    borrow(13);
  }
  EXPECT_EQ(loan().pieces().size(), 5U);
  EXPECT_EQ(resident(), (Ids{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13}));
  loan().give_back();
  EXPECT_EQ(loan().id(), 0U);
  EXPECT_TRUE(loan().pieces().empty());
  while (resident() != span_of_ids(0, 14)) std::this_thread::sleep_for(1ms);
}

TEST_F(Loans, KeepTheirBytesThroughReadsAndNewProcesses) {
  ASSERT_EQ(loan().most_records(kRecordBytes), 36U);
  EXPECT_EQ(loan().most_records(base::kMiB), 0U);
  rig_.use(0, span_of_ids(0, 16));
  borrow(36);
  const std::uint64_t id = loan().id();
  for (std::uint8_t mark = 0; const std::span<std::byte> piece : loan().pieces())
    std::memset(piece.data(), ++mark, piece.size());

  rig_.stop_loader();
  store::Client successor(rig_.scratch.instance, rig_.scratch.model);
  rig_.start_loader();
  rig_.use(0, span_of_ids(0, 32), Use::kStream);
  rig_.use(0, span_of_ids(0, 32));
  rig_.client.reset();
  EXPECT_EQ(successor.loan().id(), id);
  ASSERT_EQ(successor.loan().pieces().size(), 12U);
  for (std::uint8_t mark = 0; const std::span<std::byte> piece : successor.loan().pieces())
    EXPECT_EQ(std::ranges::count(piece, std::byte{++mark}), std::ssize(piece));

  successor.loan().ask(36, kRecordBytes);
  ASSERT_TRUE(successor.loan().wait(60s));
  EXPECT_NE(successor.loan().id(), id);
}

TEST_F(Loans, WaitForPinsAndForALoader) {
  EXPECT_FALSE(loan().wait(60s));  // nothing was asked for
  rig_.use(0, span_of_ids(0, 16));
  rig_.stop_loader();
  store::Client::Lease lease(*rig_.client, 0, span_of_ids(0, 15), Use::kStream);
  loan().ask(6, kRecordBytes);
  rig_.start_loader();
  while (!rig_.weights.header().loader_needs_slot) std::this_thread::sleep_for(1ms);
  EXPECT_FALSE(loan().wait(1ms));
  EXPECT_EQ(loan().id(), 0U);
  EXPECT_TRUE(loan().pieces().empty());
  rig_.finish(lease, 0);
  EXPECT_TRUE(loan().wait(60s));
}

TEST(Loader, LendsSlotsOfEverySizeThatHoldsARecord) {
  Rig rig({{8, 1, 4}, {8, 1, 50}, {8, 1, 100}}, {8, 6, 5});
  store::Loan& loan = rig.client->loan();
  ASSERT_EQ(loan.most_records(30'000), 2 * 2 + 3U);
  loan.ask(7, 30'000);
  ASSERT_TRUE(loan.wait(60s));
  std::vector<std::size_t> sizes;
  for (const std::span<std::byte> piece : loan.pieces()) sizes.push_back(piece.size());
  EXPECT_THAT(sizes, testing::UnorderedElementsAre(61440, 61440, 98304));
}

}  // namespace
}  // namespace larder::loader
