#include "services/loader/heat.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/store/inheritance.h"
#include "shared/store/state_file.h"

namespace larder::loader {
namespace {

using store::StateKind;

constexpr float kRate = 1.0F / 1024;
constexpr float kLeastHeat = 1e-20F;  // below it, a moving average would soon be denormal
constexpr std::chrono::seconds kSaveEvery{30};

}  // namespace

void add_heat(const store::WeightStore& weights, std::uint32_t layer,
              std::span<const store::ExpertId> routed) {
  const auto heat = weights.heat();
  for (std::atomic<float>& value : heat.subspan(weights.experts().first_of_layer(layer),
                                                weights.plan().layers[layer].experts.size())) {
    const float cooled = value * (1 - kRate);
    value.store(cooled < kLeastHeat ? 0 : cooled, std::memory_order_relaxed);
  }
  for (const store::ExpertId id : routed)
    heat[id].store(heat[id] + kRate, std::memory_order_relaxed);
}

std::vector<store::ExpertId> by_rising_heat(const store::WeightStore& weights) {
  const auto heat = weights.heat();
  std::vector<store::ExpertId> experts;
  for (store::ExpertId id = 0; id < heat.size(); ++id) {
    if (heat[id] > 0) experts.push_back(id);
  }
  std::ranges::sort(experts, {}, [&](store::ExpertId id) { return heat[id].load(); });
  return experts;
}

HeatFile::HeatFile(const store::WeightStore& weights, const families::Model& model,
                   const std::filesystem::path& state_dir)
    : weights_(weights),
      heat_(weights.heat().first(weights.experts().first_of_layer(model.own_expert_layers()))),
      path_(store::heat_path(state_dir, weights.facts().identity)) {
  const std::vector<float> saved = store::read_heat(state_dir, model, weights.facts().identity);
  if (by_rising_heat(weights).empty()) std::ranges::copy(saved, heat_.begin());
  saver_ = std::jthread([this, saved](const std::stop_token& stop) { keep_saving(stop, saved); });
}

std::vector<float> HeatFile::snapshot() const { return {heat_.begin(), heat_.end()}; }

void HeatFile::keep_saving(const std::stop_token& stop, std::vector<float> saved) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  for (bool last = false; !last;) {
    last = std::condition_variable_any().wait_for(lock, stop, kSaveEvery,
                                                  [&] { return stop.stop_requested(); });
    std::vector<float> heat = snapshot();
    if (heat == saved) continue;
    try {
      store::create_state_folder(path_.parent_path());
      store::write_state_file(path_, StateKind::kHeat, weights_.facts().identity,
                              std::as_bytes(std::span(heat)));
      saved = std::move(heat);
    } catch (const base::Error& error) {
      base::log_warning("{}", error.what());
    }
  }
}

}  // namespace larder::loader
