#include "services/gateway/media/mel.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/reference/math.h"

namespace larder::gateway::media {
namespace {

// Slaney's scale is linear up to a knee, and then multiplies the frequency by 6.4 in 27 mels.
constexpr double kKneeHz = 1000, kKneeMels = 15;
constexpr double kLeastPower = 1e-10;  // of a bin

double log_hz_per_mel() { return kernels::math::log(6.4) / 27; }

double to_mels(double hz) {
  return hz < kKneeHz ? hz * kKneeMels / kKneeHz
                      : kKneeMels + kernels::math::log(hz / kKneeHz) / log_hz_per_mel();
}

double to_hz(double mels) {
  return mels < kKneeMels ? mels * kKneeHz / kKneeMels
                          : kKneeHz * kernels::math::exp((mels - kKneeMels) * log_hz_per_mel());
}

// A periodic Hann window, in the middle of the transform.
std::vector<double> hann_window(std::size_t length, std::size_t fft) {
  std::vector<double> window(fft);
  for (std::size_t i = 0; i < length; ++i) {
    window[(fft - length) / 2 + i] =
        0.5 - 0.5 * kernels::math::sin_cos(2 * std::numbers::pi * i / length).cos;
  }
  return window;
}

}  // namespace

MelLevels::MelLevels(const larder::media::Hearing& hearing)
    : hop_(hearing.hop),
      window_(hann_window(hearing.window, hearing.fft)),
      bands_(hearing.bands),
      transform_(hearing.fft, false),
      lead_(hearing.fft - std::min(hearing.fft, hearing.hop)),
      pending_(lead_),
      frame_(hearing.fft),
      spectrum_(hearing.fft) {
  // Triangles of equal area, evenly spaced in mels up to half of the rate.
  const std::size_t last_bin = hearing.fft / 2, last_hz = hearing.sample_rate / 2;
  const double spacing = to_mels(hearing.sample_rate / 2.0) / (hearing.bands + 1);
  for (std::size_t index = 0; index < bands_.size(); ++index) {
    const double low = to_hz(spacing * index), peak = to_hz(spacing * (index + 1));
    const double high = to_hz(spacing * (index + 2));
    Band& band = bands_[index];
    for (std::size_t bin = 0; bin <= last_bin; ++bin) {
      const double hz = static_cast<double>(bin * last_hz) / last_bin;
      const double height = std::min((hz - low) / (peak - low), (high - hz) / (high - peak));
      if (height <= 0) continue;
      if (band.weights.empty()) band.first_bin = bin;
      band.weights.push_back(height * 2 / (high - low));
    }
  }
  const double range = static_cast<double>(hearing.most) - hearing.least;
  for (std::uint32_t level = 1; level < hearing.levels; ++level) {
    edges_.push_back(
        kernels::math::pow(10, hearing.least + range * (level - 0.5) / (hearing.levels - 1)));
  }
}

void MelLevels::add(std::span<const float> samples) {
  for (const float sample : samples) {
    pending_.push_back(sample);
    if (pending_.size() == lead_ + hop_) add_frame();
  }
}

std::vector<std::uint8_t> MelLevels::finish() {
  if (pending_.size() > lead_) {
    pending_.resize(lead_ + hop_);
    add_frame();
  }
  return std::move(levels_);
}

void MelLevels::add_frame() {
  assert(pending_.size() >= frame_.size());
  for (std::size_t i = 0; i < frame_.size(); ++i) frame_[i] = window_[i] * pending_[i];
  pending_.erase(pending_.begin(), pending_.begin() + static_cast<std::ptrdiff_t>(hop_));
  transform_.transform(frame_.data(), spectrum_.data());
  for (const Band& band : bands_) {
    double magnitude = 0;
    for (std::size_t k = 0; k < band.weights.size(); ++k) {
      const std::complex<double> bin = spectrum_[band.first_bin + k];
      const double power = bin.real() * bin.real() + bin.imag() * bin.imag();
      magnitude += band.weights[k] * std::sqrt(std::max(power, kLeastPower));
    }
    levels_.push_back(level_of(magnitude));
  }
}

std::uint8_t MelLevels::level_of(double magnitude) const {
  constexpr double kLeastMagnitude = 1e-10;
  return std::ranges::lower_bound(edges_, std::max(magnitude, kLeastMagnitude)) - edges_.begin();
}

}  // namespace larder::gateway::media
