// The reference kernels against the C library and plain double arithmetic.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/kernels.h"
#include "kernels/reference/decode.h"
#include "kernels/reference/encode.h"
#include "kernels/reference/math.h"
#include "kernels/reference/scalar.h"
#include "kernels/rounding.h"
#include "kernels/self_check.h"
#include "tests/kernels/random_data.h"

namespace larder::kernels::test {
namespace {

TEST(SelfCheck, PassesEveryTableButOneThatIsOffByABit) {
  for (const Kernels* kernels : supported_kernels()) {
    EXPECT_EQ(answers_digest(*kernels), kKnownDigest) << kernels->name;
  }
  Kernels wrong = reference_kernels();
  wrong.multiply = [](const Product& product) {
    reference_kernels().multiply(product);
    if (product.weights.type != WeightType::kQ6_K) return;
    product.output[0] = std::nextafter(product.output[0], INFINITY);
  };
  EXPECT_NE(answers_digest(wrong), kKnownDigest);
}

TEST(Scalar, F16RoundsAsTheCompilerDoes) {
  for (std::uint32_t bits = 0; bits < 0x7C00; ++bits) {
    const float value = reference::from_f16(bits);
    ASSERT_EQ(value, static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits))));
    const float tie = bits == 0x7BFF ? 65520.0F : (value + reference::from_f16(bits + 1)) / 2;
    for (const float x : {value, -tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 1e9F)}) {
      ASSERT_EQ(reference::to_f16(x), std::bit_cast<std::uint16_t>(static_cast<_Float16>(x))) << x;
    }
  }
  EXPECT_TRUE(std::isnan(reference::from_f16(reference::to_f16(NAN))));
}

TEST(Scalar, ElementaryFunctionsAreAccurate) {
  Random random(2);
  for (const float x : random_floats(random, 5000, 85)) {
    const double wide = x;
    ASSERT_NEAR(reference::exp(x) / std::exp(wide), 1, 2e-7) << x;
    ASSERT_NEAR(math::exp(wide) / std::exp(wide), 1, 1e-15) << x;
    ASSERT_NEAR(math::log(std::exp(wide)), wide, 1e-13) << x;
    ASSERT_NEAR(math::sin_cos(wide * 1e4).sin, std::sin(wide * 1e4), 1e-15) << x;
    ASSERT_NEAR(math::sin_cos(wide * 1e4).cos, std::cos(wide * 1e4), 1e-15) << x;
  }
  EXPECT_EQ(reference::exp(0), 1);
  EXPECT_EQ(reference::exp(-INFINITY), 0);
}

TEST(Reference, ProductsDifferFromDecodedWeightsOnlyByTheActivationsRounding) {
  constexpr std::size_t kColumns = 1024;
  Random random(3);
  for (std::size_t index = 0; index < kWeightTypeCount; ++index) {
    const auto type = static_cast<WeightType>(index);
    const Weights stored(random, type, 1, kColumns);
    // Whole numbers with 127 in each block, which every activation type holds exactly.
    std::vector<float> values = random_floats(random, kColumns, 127);
    for (std::size_t i = 0; i < kColumns; ++i)
      values[i] = i % 32 == 5 ? 127 : std::round(values[i]);
    std::vector<float> weights(kColumns);
    decode_row(stored.matrix, 0, weights);
    double wanted = 0;
    double size = 0;
    for (std::size_t i = 0; i < kColumns; ++i) {
      wanted += double{weights[i]} * values[i];
      size += std::fabs(weights[i] * values[i]);
    }
    const Inputs inputs(reference_kernels(), type, values, kColumns);
    float got = 0;
    reference_kernels().multiply({stored.matrix, inputs.rows.data(), 1, &got, 1});
    EXPECT_NEAR(got, wanted, 1e-6 * size) << info(type).name;
  }
}

TEST(Reference, MergedSpansAreOneSoftmax) {
  constexpr std::size_t kWidth = 24;
  constexpr std::size_t kKeys = 700;
  Random random(4);
  const HeadLayout layout{CacheType::kF32, kWidth, kWidth};
  const Cache cache(random, layout, kKeys);
  const auto query = random_floats(random, kWidth, 4);

  std::vector<float> merged(span_result_floats(kWidth));
  std::vector<float> next = merged;
  for (std::size_t first = 0; first < kKeys; first += kSpanKeys) {
    const std::size_t end = std::min(first + kSpanKeys, kKeys);
    reference_kernels().attend({layout, cache.pages.data(), 0, first, end, query.data(), 1, 0.5F},
                               first == 0 ? merged.data() : next.data());
    if (first != 0) merge_span(merged.data(), next.data(), kWidth);
  }
  std::vector<float> got(kWidth);
  finish_spans(merged.data(), kWidth, got.data());

  std::vector<double> wanted(kWidth);
  double sum = 0;
  for (std::size_t key = 0; key < kKeys; ++key) {
    double score = 0;
    for (std::size_t i = 0; i < kWidth; ++i) score += 0.5 * query[i] * cache.keys[key * kWidth + i];
    sum += std::exp(score);
    for (std::size_t i = 0; i < kWidth; ++i)
      wanted[i] += std::exp(score) * cache.values[key * kWidth + i];
  }
  for (std::size_t i = 0; i < kWidth; ++i) EXPECT_NEAR(got[i], wanted[i] / sum, 1e-5);
}

TEST(Reference, AByteCacheIsWithinItsRoundingOfAFloatOne) {
  constexpr std::size_t kWidth = 72;
  std::vector<std::vector<float>> outputs;
  for (const CacheType type : {CacheType::kF32, CacheType::kQ8_0}) {
    Random random(5);
    const HeadLayout layout{type, kWidth, kWidth};
    const Cache cache(random, layout, 40);
    const auto query = random_floats(random, kWidth);
    std::vector<float> result(span_result_floats(kWidth));
    reference_kernels().attend({layout, cache.pages.data(), 0, 0, 40, query.data(), 1, 1},
                               result.data());
    finish_spans(result.data(), kWidth, outputs.emplace_back(kWidth).data());
  }
  for (std::size_t i = 0; i < kWidth; ++i) EXPECT_NEAR(outputs[1][i], outputs[0][i], 0.02);
}

TEST(Reference, AnExpandedPositionIsTheOneThatWouldHaveBeenStored) {
  for (const CacheType type : {CacheType::kF32, CacheType::kF16, CacheType::kQ8_0}) {
    Random random(7);
    const HeadLayout layout{type, 88, 64};
    const auto key = random_floats(random, layout.key_width);
    const HeadLayout stored{type, 0, layout.key_width};
    std::vector<std::byte> shared(page_bytes(stored));
    std::vector<std::byte> wanted(page_bytes(layout));
    std::vector<std::byte> got(wanted.size());
    store_position(stored, nullptr, key.data(), 11, shared.data());
    store_position(layout, key.data(), key.data(), 3, wanted.data());
    copy_position(stored, shared.data(), 11, layout, got.data(), 3);
    EXPECT_EQ(got, wanted);
  }
}

TEST(Reference, ACopiedPositionIsTheOneThatWouldHaveBeenStored) {
  for (const CacheType type : {CacheType::kF32, CacheType::kF16, CacheType::kQ8_0}) {
    Random random(7);
    const HeadLayout layout{type, 88, 40};
    const auto both = random_floats(random, 128);
    std::vector<std::byte> stored(page_bytes(layout)), wanted(stored), got(stored);
    store_position(layout, both.data(), &both[88], 11, stored.data());
    store_position(layout, both.data(), &both[88], 3, wanted.data());
    copy_position(layout, stored.data(), 11, layout, got.data(), 3);
    EXPECT_EQ(got, wanted);
  }
}

TEST(Rounding, GoesToTheNearestAndTiesToEven) {
  const auto rounded = [](Rounding rounding, std::vector<float> values) {
    round_values(rounding, values);
    return values;
  };
  using Floats = std::vector<float>;
  EXPECT_EQ(rounded(Rounding::kMxFp4, {12, 0.5F, 1.5F, -5, 7, 10, 10.5F}),
            (Floats{12, 0, 2, -4, 8, 8, 12}));
  EXPECT_EQ(rounded(Rounding::kMxFp4, {6.1F, 0.7F}), (Floats{6, 1}));
  EXPECT_EQ(rounded(Rounding::kNvFp4, {7.6F, 0.7F, -2}), (Floats{7.5F, 0.625F, -1.875F}));
  EXPECT_EQ(rounded(Rounding::kFp8, {448, 17, 19, 0x1p-10F, 0x3p-10F}),
            (Floats{448, 16, 20, 0, 0x1p-8F}));
  EXPECT_EQ(rounded(Rounding::kNvFp4, {0, 0}), (Floats{0, 0}));
}

TEST(Encode, LosesNoMoreThanItsBitsExplainAndHidesNoNaN) {
  constexpr std::size_t kColumns = 16384;
  Random random(6);
  std::vector<float> values(kColumns);
  for (float& value : values) value = std::normal_distribution<float>(0, 0.02F)(random);
  std::fill_n(values.begin(), 256, 0.0F);
  // The root mean square error, over that of the values.
  for (const auto& [type, most] : {std::pair{WeightType::kQ8_0, 0.0056},
                                   {WeightType::kQ6_K, 0.0185},
                                   {WeightType::kQ5_K, 0.038},
                                   {WeightType::kQ4_K, 0.075},
                                   {WeightType::kQ4_0, 0.086}}) {
    std::vector<std::byte> row(row_bytes(type, kColumns));
    std::vector<float> back(kColumns);
    encode_row(type, values, row.data());
    decode_row(type, row.data(), back);
    double squares = 0;
    for (std::size_t i = 0; i < kColumns; ++i) squares += std::pow(back[i] - values[i], 2);
    EXPECT_LT(std::sqrt(squares / kColumns) / 0.02, most) << info(type).name;

    back[3] = NAN;
    encode_row(type, back, row.data());
    decode_row(type, row.data(), back);
    EXPECT_TRUE(std::isnan(back[3])) << info(type).name;
  }
}

TEST(Dispatch, RefusesAnInstructionSetByName) {
  EXPECT_STREQ(select_kernels("reference").name, "reference");
  EXPECT_EQ(&select_kernels(""), supported_kernels().front());
  EXPECT_THROW(select_kernels("mmx"), std::runtime_error);
}

}  // namespace
}  // namespace larder::kernels::test
