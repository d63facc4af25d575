#include "services/compute/sequences/archive.h"

#include <gmock/gmock.h>

#include <fstream>

#include "shared/base/read_file.h"
#include "shared/store/state_file.h"
#include "tests/services/compute/fake_attention.h"
#include "tests/support/scratch_model.h"

namespace larder::compute {
namespace {

namespace fs = std::filesystem;

class Archived : public testing::Test {
 protected:
  static constexpr std::uint64_t kFileBytes = 8192;

  // Nothing is left in memory.
  void reboot(std::uint64_t files = 100) {
    archive.reset();
    pool.reset();
    store::remove_segments(scratch.instance);
    pool.emplace(scratch.instance, scratch.model, store::ComputeGrant{.sequence_pages = 16},
                 identity);
    archive.emplace(*pool, state, files * kFileBytes);
  }

  // Returns the positions that it did not have to compute.
  std::size_t ask(Tokens tokens) {
    Sequence sequence;
    EXPECT_TRUE(pool->open(sequence, tokens, tokens.size() - 1));
    const Tokens wanted = tokens.first(tokens.size() - 1);
    const std::vector<PageName> names = archive->find(sequence, wanted);
    while (archive->restore(sequence, wanted, names, {})) {
    }
    EXPECT_TRUE(holds_what_it_should(sequence, tokens));
    const std::size_t reused = sequence.committed;
    compute_and_commit(*pool, sequence, tokens);
    archive->save(pool->full_pages(sequence));
    pool->close(sequence);
    archive->flush();
    return reused;
  }

  // As a preempted request leaves its pages: nobody has asked for them to be saved.
  void leave_unsaved(Tokens tokens) {
    Sequence sequence;
    ASSERT_TRUE(pool->open(sequence, tokens, 0));
    compute_and_commit(*pool, sequence, tokens);
    pool->close(sequence);
  }

  fs::path file_of(Tokens tokens) const {
    PageName name{pool->identity()};
    for (; !tokens.empty(); tokens = tokens.subspan(16)) name = name.then(tokens.first(16));
    return state / "conversations" / name.file_name();
  }

  auto files() const {
    return std::distance(fs::directory_iterator(state / "conversations"), fs::directory_iterator());
  }

  void SetUp() override { reboot(); }

  void create_folder() const { store::create_state_folder(state / "conversations"); }

  std::uint64_t identity = 1;
  test::ScratchModel scratch{{{}}};
  fs::path state = scratch.instance.folder() / "new/state/";
  std::optional<PagePool> pool;
  std::optional<Archive> archive;
};

TEST_F(Archived, FullPagesOutlastARebootAndAreOwnerOnly) {
  ask(text(1, 50));
  ask(text(1, 70));
  EXPECT_EQ(files(), 4);
  EXPECT_EQ(fs::status(state).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(file_of(text(1, 16))).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  reboot();
  EXPECT_EQ(ask(text(1, 20)), 16);
  EXPECT_EQ(ask(text(1, 70)), 64);
  ++identity;
  reboot();
  EXPECT_EQ(ask(text(1, 70)), 0);
}

TEST_F(Archived, TheBoundTakesTheEndOfTheOldestFirst) {
  reboot(6);
  ask(text(1, 49));
  ask(text(2, 49));
  ask(text(1, 49));
  reboot(6);
  ask(text(3, 33));
  EXPECT_EQ(files(), 6);
  EXPECT_TRUE(fs::exists(file_of(text(1, 48))));
  EXPECT_TRUE(fs::exists(file_of(text(2, 16))));
  EXPECT_FALSE(fs::exists(file_of(text(2, 32))));
  ask(text(4, 200));
  reboot(6);
  EXPECT_EQ(ask(text(4, 200)), 96);
}

TEST_F(Archived, APageIsOnDiskBeforeItIsEvicted) {
  leave_unsaved(text(1, 250));
  leave_unsaved(text(2, 48));
  EXPECT_TRUE(fs::exists(file_of(text(1, 240))));
  EXPECT_TRUE(fs::exists(file_of(text(1, 224))));
  leave_unsaved(text(3, 256));
  reboot();
  EXPECT_EQ(ask(text(1, 250)), 240);
  EXPECT_EQ(ask(text(2, 49)), 48);
}

TEST_F(Archived, APredecessorsPagesAreSavedBeforeTheyAreEvicted) {
  leave_unsaved(text(1, 250));
  archive.reset();
  pool.emplace(scratch.instance, scratch.model, store::ComputeGrant{.sequence_pages = 16},
               identity);
  archive.emplace(*pool, state, 100 * kFileBytes);
  leave_unsaved(text(2, 256));
  EXPECT_EQ(ask(text(1, 250)), 240);
}

TEST_F(Archived, NoPageIsLostWhileOthersWaitForTheirTurn) {
  reboot(1000);
  for (int seed = 1; seed <= 8; ++seed) {
    Sequence sequence;
    const auto tokens = text(seed, 170);
    ASSERT_TRUE(pool->open(sequence, tokens, 0));
    compute_and_commit(*pool, sequence, tokens);
    archive->save(pool->full_pages(sequence));
    pool->close(sequence);
  }
  for (int seed = 1; seed <= 8; ++seed) EXPECT_EQ(ask(text(seed, 170)), 160);
}

TEST_F(Archived, AFolderThatIsFullOrBadStopsNoEviction) {
  reboot(3);
  leave_unsaved(text(1, 256));
  leave_unsaved(text(2, 256));
  archive->flush();
  EXPECT_EQ(files(), 3);
  EXPECT_TRUE(fs::exists(file_of(text(1, 48))));
  fs::remove_all(state / "conversations");
  std::ofstream(state / "conversations") << "not a folder";
  leave_unsaved(text(3, 256));
  EXPECT_EQ(ask(text(2, 256)), 0);
}

TEST_F(Archived, ADamagedOrMisplacedFileIsSkippedAndSavedAgain) {
  const auto tokens = text(1, 50);
  ask(tokens);
  const fs::path file = file_of(text(1, 32));
  const std::string good = base::read_file(file);
  std::vector<std::string> bad = {"", good.substr(0, 100), good + "x",
                                  base::read_file(file_of(text(1, 48)))};
  for (const std::size_t at : {0, 8, 12, 16, 24, 32, 4000}) bad.emplace_back(good)[at] ^= 1;
  for (const std::string& bytes : bad) {
    std::ofstream(file, std::ios::binary) << bytes;
    reboot();
    EXPECT_EQ(ask(tokens), 16);
    reboot();
    EXPECT_EQ(ask(tokens), 48);
  }
}

TEST_F(Archived, OnlyItsOwnUnfinishedFilesAreRemoved) {
  const fs::path unfinished = file_of(text(9, 16)).string() + store::kUnfinishedExtension;
  const fs::path notes = state / "conversations/notes.unfinished";
  create_folder();
  std::ofstream(unfinished) << "half";
  std::ofstream(notes) << "mine";
  ask(text(1, 17));
  EXPECT_FALSE(fs::exists(unfinished));
  EXPECT_TRUE(fs::exists(notes));
}

// What a release has stored must open in every later one.
TEST_F(Archived, FormatOneStaysAsItIs) {
  EXPECT_EQ(PageName{0xAB}.then(text(1, 16)).file_name(),
            "00000000000000ab-763c69ee8c7d6715b00cd352a08f7a4a.page");
  const std::string bytes(
      "LARDERST\1\0\0\0\2\0\0\0\7\0\0\0\0\0\0\0"
      "\x02\xC4\x45\x63\x77\xB1\x0D\xF2"
      "page",
      36);
  create_folder();
  std::ofstream(state / "old", std::ios::binary) << bytes;
  std::string payload(4, '\0');
  EXPECT_TRUE(store::read_state_file(state / "old", store::StateKind::kPage, 7,
                                     std::as_writable_bytes(std::span(payload))));
  EXPECT_EQ(payload, "page");
}

}  // namespace
}  // namespace larder::compute
