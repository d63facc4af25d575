// Quantized mel bands, as transformers' Inkling processor defines them. The sums are in double
// precision, and its own in single, so a band at the edge of two levels may take the other.
#pragma once

#include <complex>
#include <cstdint>
#include <kissfft/kissfft.hh>
#include <span>
#include <vector>

#include "shared/media/recipe.h"

namespace larder::gateway::media {

class MelLevels {
 public:
  explicit MelLevels(const larder::media::Hearing& hearing);

  // Of one channel, at the hearing's rate.
  void add(std::span<const float> samples);
  // [frames][bands], with a frame for each hop that has begun.
  std::vector<std::uint8_t> finish();

 private:
  struct Band {
    std::size_t first_bin = 0;
    std::vector<double> weights;
  };

  void add_frame();
  std::uint8_t level_of(double magnitude) const;

  std::size_t hop_;
  std::vector<double> window_;  // [fft]
  std::vector<Band> bands_;
  std::vector<double> edges_;  // the magnitude above which each level but the first begins
  kissfft<double> transform_;

  std::size_t lead_;            // samples of a frame before its own hop
  std::vector<float> pending_;  // the next frame's samples so far
  std::vector<std::complex<double>> frame_, spectrum_;
  std::vector<std::uint8_t> levels_;
};

}  // namespace larder::gateway::media
