// One layer of GLM-5.2's experts on device 0, through the runner, as compute would run it. Each
// round takes other experts, so that none is in the L2 cache.

#include <algorithm>
#include <chrono>
#include <numeric>

#include "kernels/cuda/runner.h"
#include "kernels/samples.h"
#include "tests/kernels/cuda/checks.h"

namespace larder::kernels::test {
namespace {

using namespace cuda;

constexpr std::size_t kHidden = 6144, kWidth = 2048, kTopK = 8, kGroups = 4, kManyTokens = 32;
constexpr std::size_t kRounds = 40;

// The median of five.
template <typename Round>
double seconds_each(Round round) {
  std::vector<double> times;
  for (int i = 0; i < 5; ++i) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t number = 0; number < kRounds; ++number) round(number);
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[2] / kRounds;
}

// Of the bytes that are read and those that are written.
double copy_bandwidth() {
  constexpr std::size_t kBytes = 512 << 20;
  const auto device = open_device(0);
  std::byte* memory = device->allocate(2 * kBytes);
  return 2 * kBytes / seconds_each([&](std::size_t) {
           device->copy(Queue::kWork, memory, memory + kBytes, kBytes);
           device->wait(Queue::kWork);
         });
}

void measure(WeightType type, double bandwidth) {
  Random random;
  const Weights gate(random, type, kWidth, kHidden);
  const Weights down(random, type, kHidden, kWidth);
  const Network network{gate.matrix, gate.matrix, down.matrix};
  const Bundle bundle(network);
  const auto device = open_device(0);
  std::byte* experts = device->allocate(kGroups * kTopK * bundle.bytes);
  upload(*device, network, experts, device->allocate(landing_bytes(network) + 1));
  for (std::size_t i = 1; i < kGroups * kTopK; ++i)
    device->copy(Queue::kCopy, experts + i * bundle.bytes, experts, bundle.bytes);
  device->wait(Queue::kCopy);

  Runner::Limits limits;
  limits.allow(bundle, kManyTokens, kTopK * kManyTokens);
  Runner runner(*device, limits, device->allocate(limits.device_bytes()));
  const std::vector<float> values = random_floats(random, kManyTokens * kHidden, 0.01F);
  std::vector<float> results(limits.output_floats);
  std::vector<std::uint32_t> rows(kManyTokens);
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<Task> tasks(kTopK);
  const auto layer_seconds = [&](std::size_t tokens) {
    return seconds_each([&](std::size_t round) {
      for (std::size_t i = 0; i < kTopK; ++i) {
        tasks[i] = {experts + (round % kGroups * kTopK + i) * bundle.bytes,
                    std::span(rows).first(tokens), &results[i * tokens * kHidden]};
      }
      runner.begin({values.data(), tokens, kHidden});
      runner.run(bundle, tasks);
      runner.collect();
    });
  };
  const double one = layer_seconds(1);
  const double rate = kTopK * bundle.bytes / one;
  std::printf("%-8s %8.0f %8.0f %8.0f%% %12.1f\n", std::string(info(type).name).c_str(), one * 1e6,
              rate / 1e9, 100 * rate / bandwidth,
              2.0 * 3 * kWidth * kHidden * kTopK * kManyTokens / layer_seconds(kManyTokens) / 1e12);
}

int run() {
  if (!has_device()) return kSkipped;
  const double bandwidth = copy_bandwidth();
  std::printf("%s copies at %.0f GB/s\n%-8s %8s %8s %9s %12s\n", open_device(0)->name().c_str(),
              bandwidth / 1e9, "type", "us/layer", "GB/s", "of a copy", "32-token Top/s");
  for (std::size_t type = 0; type < kTypeCount; ++type)
    measure(static_cast<WeightType>(type), bandwidth);
  return 0;
}

}  // namespace
}  // namespace larder::kernels::test

int main() try { return larder::kernels::test::run(); } catch (const std::exception& error) {
  std::printf("failed: %s\n", error.what());
  return 1;
}
