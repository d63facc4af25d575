#include "shared/wire/codec.h"

#include <gtest/gtest.h>

#include <array>

#include "shared/base/error.h"

namespace larder::wire {
namespace {

std::string frame_of(const Message& message) {
  std::string frame;
  encode(message, frame);
  return frame;
}

Generate request() {
  return {.id = 9,
          .tokens = {1, 2, 3},
          .sampling = {.logit_bias = {{4, -0.5F}}, .seed = ~0ULL},
          .top_logprobs = 0,
          .score_prompt = true};
}

TEST(Codec, KeepsEveryKindOfField) {
  const auto got = std::get<Generate>(decode(frame_of(request())));
  EXPECT_EQ(got.tokens, request().tokens);
  EXPECT_EQ(got.sampling.logit_bias.at(0).score, -0.5F);
  EXPECT_EQ(got.sampling.seed, ~0ULL);
  EXPECT_EQ(got.top_logprobs, 0U);
  EXPECT_TRUE(got.score_prompt);
}

TEST(Codec, KeepsSpansAndTheirInput) {
  const std::string digest("\0\xFF", 2);
  const auto got = std::get<Generate>(decode(frame_of(Generate{
      .tokens = {1, kSpanToken, kSpanToken}, .spans = {{1, 2, true, 3, 4, 5, 6, digest}}})));
  EXPECT_EQ(got.tokens, (std::vector<TokenId>{1, kSpanToken, kSpanToken}));
  const Span& span = got.spans.at(0);
  EXPECT_EQ((std::array{span.first, span.tokens, span.width, span.height, span.columns, span.rows}),
            (std::array<std::uint32_t, 6>{1, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(span.is_sound);
  EXPECT_EQ(span.digest, digest);
  EXPECT_EQ(std::get<AskInput>(decode(frame_of(AskInput{9, 7}))).span, 7U);

  // The largest view has 16,384 tokens of 32 by 32 pixels.
  const std::string pixels(std::size_t{16384} * 32 * 32 * 3, '\xFF');
  EXPECT_TRUE(std::get<SpanInput>(decode(frame_of(SpanInput{9, 7, pixels}))).bytes == pixels);
}

// Services of other releases send these, so they stay as they are.
TEST(Codec, TheBytesAreProtocolBuffers) {
  EXPECT_EQ(frame_of(Fetch{1, 2, true, {3}}), "\x52\x09\x08\x01\x10\x02\x18\x01\x22\x01\x03");
  EXPECT_EQ(std::get<Results>(decode("\x0A\x02"
                                     "ab\x92\x01\x02\x08\x07"))
                .outputs,
            "ab");
}

TEST(Codec, SkipsWhatItDoesNotKnowAndFillsInWhatIsMissing) {
  // A Generate with an id and field 99, and then field 99 of the frame.
  const auto got = std::get<Generate>(decode("\x12\x05\x08\x09\x98\x06\x01\x9A\x06\x01x"));
  EXPECT_EQ(got.id, 9U);
  EXPECT_EQ(got.first_scored, 1U);
  EXPECT_EQ(got.sampling.temperature, 1);
  EXPECT_EQ(got.top_logprobs, std::nullopt);
  EXPECT_TRUE(std::holds_alternative<Unknown>(decode("\x9A\x06\x01x")));
}

TEST(Codec, LeavesFloatsInTheFrame) {
  const std::string inputs(1000, 'x'), frame = frame_of(Job{.serial = 1, .inputs = inputs});
  const FloatBytes got = std::get<Job>(decode(frame)).inputs;
  EXPECT_EQ(got, inputs);
  EXPECT_EQ(got.end(), std::string_view(frame).end());
}

TEST(Codec, RefusesAFrameThatIsCutShort) {
  const std::string frame = frame_of(request());
  for (std::size_t size = 1; size < frame.size(); ++size)
    EXPECT_THROW(decode(frame.substr(0, size)), base::Error) << size;
  EXPECT_THROW(decode(frame + '\0'), base::Error);
  EXPECT_THROW(decode("\x0A\xFF\xFF\xFF\xFF\x0Fx"), base::Error);
}

}  // namespace
}  // namespace larder::wire
