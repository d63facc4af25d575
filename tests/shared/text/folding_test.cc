#include "shared/text/folding.h"

#include <gmock/gmock.h>

#include "shared/text/spelling.h"

namespace larder::text {
namespace {

std::vector<std::uint32_t> classes_of(std::initializer_list<std::string_view> tokens) {
  Definition definition;
  for (const std::string_view token : tokens)
    definition.vocabulary.tokens.push_back(spell_bytes(token));
  return fold_tokens(definition);
}

TEST(Folding, IgnoresCaseAccentsFormsAndOuterSpace) {
  EXPECT_THAT(classes_of({"fie", " Fié\n", "\uFB01E", "f ie", "f\t\tie"}),
              testing::ElementsAre(0, 0, 0, 1, 1));
}

TEST(Folding, KeepsWhatWouldVanish) {
  EXPECT_THAT(classes_of({" ", "\n\n", "\u0301", "\u0302", "\f"}),
              testing::ElementsAre(0, 0, 1, 2, 3));
}

TEST(Folding, TakesAStrayByteForTheLetterThatSpellsIt) {
  EXPECT_THAT(classes_of({"\xE6", "\u00E6", "\xE4", "\u00E4"}), testing::ElementsAre(0, 0, 1, 2));
}

}  // namespace
}  // namespace larder::text
