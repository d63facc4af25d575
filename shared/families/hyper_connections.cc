#include "shared/families/blocks.h"

namespace larder::families {
namespace {

constexpr Key kStreams{"hc_mult", "hyper_connection.count", kMaxStreams};
constexpr Key kRounds{"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", 1000};
constexpr Key kEpsilon{"hc_eps", "hyper_connection.epsilon"};

}  // namespace

std::uint32_t stream_count(const Config& config) { return config.count(kStreams, 4); }

Connection hyper_connection(Decoder& decoder, Place place) {
  const std::uint32_t streams = stream_count(decoder.config);
  const std::uint32_t rows = place == Place::kEnd ? streams : streams * (2 + streams);
  if (decoder.streams() != streams) decoder.set_streams(std::vector(streams, 1.0F / streams));
  Connection connection = plain_connection(decoder, place);
  connection.streams = HyperConnection{
      .weights =
          decoder.linear(kHyperWeights[place], rows, streams * decoder.hidden(), DenseUse::kChoice),
      .biases = decoder.numbers(kHyperBiases[place], {rows}),
      .scales = decoder.numbers(kHyperScales[place], {place == Place::kEnd ? 1U : 3U}),
      .epsilon = decoder.config.number(kEpsilon, 1e-6F),
      .rounds = decoder.config.count(kRounds, 20)};
  return connection;
}

}  // namespace larder::families
