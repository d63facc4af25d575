#include "shared/families/blocks.h"

namespace larder::families {
namespace {

using enum Role;

constexpr Key kLanes{"hc_mult", "hyper_connection.count", kMaxMixedLanes};
constexpr Key kRounds{"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", 1000};
constexpr Key kEpsilon{"hc_eps", "hyper_connection.epsilon"};

}  // namespace

std::uint32_t mixed_lane_count(const Config& config) { return config.count(kLanes, 4); }

Junction mixed_junction(Decoder& decoder, Site site) {
  const std::uint32_t lanes = mixed_lane_count(decoder.config);
  const std::uint32_t rows = site == Site::kEnd ? lanes : lanes * (2 + lanes);
  if (decoder.lanes() != lanes) decoder.set_lanes(std::vector(lanes, 1.0F / lanes));
  Junction junction = plain_junction(decoder, site);
  junction.lanes =
      MixedLanes{.weights = decoder.linear({kLaneMixer, site}, rows, lanes * decoder.hidden(),
                                           DenseUse::kChoice),
                 .biases = decoder.numbers({kLaneBiases, site}, {rows}),
                 .scales = decoder.numbers({kLaneScales, site}, {site == Site::kEnd ? 1U : 3U}),
                 .epsilon = decoder.config.number(kEpsilon, 1e-6F),
                 .rounds = decoder.config.count(kRounds, 20)};
  return junction;
}

}  // namespace larder::families
