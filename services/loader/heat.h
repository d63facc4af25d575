// Heat: each expert's long-run uses per token. It lies in the weight segment, so that a new loader
// starts from what the last one knew, and with a state-dir it outlasts a reboot. One thread adds
// heat, and any may read it.
#pragma once

#include <filesystem>
#include <span>
#include <thread>
#include <vector>

#include "shared/store/weight_store.h"

namespace larder::loader {

// Records the experts that one step was routed to in one layer.
void add_heat(const store::WeightStore& weights, std::uint32_t layer,
              std::span<const store::ExpertId> routed);

// The experts with any heat, the hottest last.
std::vector<store::ExpertId> by_rising_heat(const store::WeightStore& weights);

// Gives a segment with no heat the saved table. Then it saves the table whenever it has changed:
// twice a minute, in the background, and when it is destroyed. A draft head's experts are left
// out, so that one table serves with and without them. The dense weights must be ready. The loader
// service owns it, and it saves on a thread of its own.
class HeatFile {
 public:
  HeatFile(const store::WeightStore& weights, const families::Model& model,
           const std::filesystem::path& state_dir);

 private:
  std::vector<float> snapshot() const;
  void keep_saving(const std::stop_token& stop, std::vector<float> saved) const;

  const store::WeightStore& weights_;
  std::span<std::atomic<float>> heat_;
  std::filesystem::path path_;
  std::jthread saver_;
};

}  // namespace larder::loader
