#include "kernels/cuda/self_check.h"

#include <cstring>
#include <numeric>

#include "kernels/samples.h"

namespace larder::kernels::cuda {
namespace {

constexpr std::size_t kWidth = 256;
constexpr std::size_t kOutputs = 19;
constexpr std::size_t kTokens = 9;
constexpr std::size_t kPlaceBytes = 576 << 10;  // for a network in F32, and for its landing

std::vector<float> product(const Matrix& weights, const float* bias, const float* values) {
  const Kernels& kernels = reference_kernels();
  const ActivationType type = info(weights.type).activations;
  std::vector<std::byte> prepared(activation_bytes(type, weights.columns));
  kernels.prepare(type, values, weights.columns, prepared.data());
  const std::byte* input = prepared.data();
  std::vector<float> output(weights.rows);
  kernels.multiply({weights, &input, 1, output.data(), weights.rows});
  if (bias != nullptr) kernels.add_scaled(output.data(), bias, 1, weights.rows);
  return output;
}

std::vector<float> gated(const Network& network, const float* values) {
  std::vector<float> gate = product(network.gate, network.gate_bias, values);
  std::vector<float> up;
  if (network.up.rows > 0) {
    up = product(network.up, network.up_bias, values);
  } else {
    for (std::size_t i = 0; i < gate.size() / 2; ++i) {
      up.push_back(gate[2 * i + 1]);
      gate[i] = gate[2 * i];
    }
  }
  reference_kernels().activate(network.gating, gate.data(), up.data(), up.size());
  return gate;
}

class Trial {
 public:
  Trial(Device& device, std::byte* memory)
      : device_(device), place_(memory), runner_(device, kLimits, place_ + 2 * kPlaceBytes) {}

  // The two kinds of network, each with one of the two kernels, meet both layouts.
  void check(WeightType type) {
    const Weights gate(random_, type, kWidth, kWidth);
    const Weights up(random_, type, kWidth, kWidth);
    const Weights down(random_, type, kOutputs, kWidth);
    compare({gate.matrix, up.matrix, down.matrix}, kTokens);

    const std::vector<float> bias = random_floats(random_, 2 * kWidth);
    for (const Layout layout : layouts_of(type)) {
      const Weights both(random_, type, 2 * kWidth, kWidth, layout);
      compare({both.matrix, {}, down.matrix, bias.data(), nullptr, Gating::kSwigluOai}, 1);
    }
  }

 private:
  static constexpr Runner::Limits kLimits{kTokens * kWidth, kTokens, kTokens* kWidth,
                                          kTokens* kOutputs};

  void compare(const Network& network, std::size_t tokens) {
    const std::vector<float> values = random_floats(random_, tokens * kWidth);
    const Inputs inputs{values.data(), tokens, kWidth};
    std::vector<std::uint32_t> rows(tokens);
    std::iota(rows.rbegin(), rows.rend(), 0);
    std::vector<float> results(tokens * kOutputs);
    upload(device_, network, place_, place_ + kPlaceBytes);
    device_.wait(Queue::kCopy);
    const Task task{place_, rows, results.data()};
    runner_.begin(inputs);
    runner_.run(Bundle(network), {&task, 1});
    runner_.collect();
    const std::vector<float> wanted = reference_results(network, inputs, rows);
    if (std::memcmp(wanted.data(), results.data(), results.size() * sizeof(float)) != 0) {
      throw Error("its " + std::string(info(network.down.type).name) +
                  " kernels fail their known-answer check");
    }
  }

  Device& device_;
  std::byte* place_;
  Runner runner_;
  Random random_;
};

}  // namespace

std::vector<float> reference_results(const Network& network, const Inputs& inputs,
                                     std::span<const std::uint32_t> rows) {
  std::vector<float> results;
  for (const std::uint32_t row : rows) {
    const float* values = inputs.values + row * inputs.columns;
    const std::vector<float> output = product(
        network.down, nullptr, network.gate.rows > 0 ? gated(network, values).data() : values);
    results.insert(results.end(), output.begin(), output.end());
  }
  return results;
}

void check_answers(Device& device, std::span<const WeightType> types, std::byte* memory) {
  Trial trial(device, memory);
  for (const WeightType type : types) trial.check(type);
}

}  // namespace larder::kernels::cuda
