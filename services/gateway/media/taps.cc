#include "services/gateway/media/taps.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numbers>
#include <span>

#include "kernels/reference/math.h"
#include "shared/base/units.h"

// A weight that falls on a half is rounded by its last bit, so the order of the operations here is
// that of the references.

namespace larder::gateway::media {
namespace {

using larder::media::Filter;
using larder::media::Resampler;

constexpr int kMostPrecision = 22;  // which leaves 32 bits room for a pixel, a sign and overshoot

double radius_of(Filter filter) {
  switch (filter) {
    case Filter::kBilinear: return 1;
    case Filter::kBicubic: return 2;
    case Filter::kLanczos: break;
  }
  return 3;
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : kernels::math::sin_cos(angle).sin / angle;
}

double response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  switch (filter) {
    case Filter::kBilinear: return 1 - x;
    case Filter::kBicubic:  // Keys's kernel, with a = -0.5
      return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    case Filter::kLanczos: break;
  }
  return sinc(x) * sinc(x / 3);
}

int to_fixed_point(double weight, int precision) {
  return static_cast<int>(weight * (1 << precision) + (weight < 0 ? -0.5 : 0.5));
}

// torchvision takes as many bits as keep the axis's largest weight within 16.
int precision_of(Resampler resampler, double largest) {
  int precision = kMostPrecision;
  if (resampler == Resampler::kTorchvision)
    while (to_fixed_point(largest, precision) >= 1 << Taps::kLowBits) --precision;
  return precision;
}

}  // namespace

Taps::Taps(std::uint32_t inputs, std::uint32_t outputs, Filter filter, Resampler resampler,
           bool reverses)
    : first(outputs), count(outputs) {
  assert(inputs > 0 && outputs > 0);
  const double scale = static_cast<double>(inputs) / outputs;
  const double widening = std::max(scale, 1.0), narrowing = 1 / widening;
  const double reach = radius_of(filter) * widening;
  const auto most = static_cast<std::uint32_t>(std::min<double>(2 * std::ceil(reach) + 1, inputs));
  stride = base::round_up(most, kBlock);

  std::vector<double> weights(outputs * stride);
  for (std::uint32_t output = 0; output < outputs; ++output) {
    const double centre = (output + 0.5) * scale;
    const auto start = static_cast<std::uint32_t>(std::max(centre - reach + 0.5, 0.0));
    const std::uint32_t end = std::min(
        {static_cast<std::uint32_t>(std::floor(centre + reach + 0.5)), inputs, start + most});
    const std::size_t place = reverses ? outputs - 1 - output : output;
    first[place] = reverses ? inputs - end : start;
    count[place] = end - start;

    const std::span own(&weights[place * stride], end - start);
    double total = 0;
    for (std::uint32_t input = start; input < end; ++input)
      total += own[input - start] = response(filter, (input - centre + 0.5) * narrowing);
    assert(total > 0);
    for (double& weight : own) weight /= total;
    if (reverses) std::ranges::reverse(own);
  }

  precision = precision_of(resampler, std::ranges::max(weights));
  low.resize(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const int weight = to_fixed_point(weights[i], precision);
    low[i] = static_cast<std::int16_t>(weight % (1 << kLowBits));
    if (weight == low[i]) continue;
    high.resize(weights.size());
    high[i] = static_cast<std::int16_t>(weight / (1 << kLowBits));
  }
}

}  // namespace larder::gateway::media
