// One thread's speed on each kernel, in GB/s of weights and GMAC/s.

#include <benchmark/benchmark.h>

#include <cstring>
#include <string>

#include "kernels/kernels.h"
#include "tests/kernels/random_data.h"

namespace larder::kernels::test {
namespace {

// An expert of Qwen3-30B-A3B.
constexpr std::size_t kRows = 768;
constexpr std::size_t kColumns = 2048;
// Enough copies of it that each comes from RAM.
constexpr std::size_t kWorkingSetBytes = std::size_t{512} << 20;

void report(benchmark::State& state, std::size_t bytes, std::size_t multiplications) {
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["GB"] = {static_cast<double>(bytes) / 1e9, kRate};
  state.counters["GMAC"] = {static_cast<double>(multiplications) / 1e9, kRate};
}

void multiply(benchmark::State& state, const Kernels* kernels, WeightType type) {
  const std::size_t tokens = state.range(0);
  Random random(1);
  const Weights stored(random, type, kRows, kColumns);
  std::vector<std::byte> matrix(stored.bytes.begin() + 1, stored.bytes.end());
  Matrix view = stored.matrix;
  if (state.range(1) == 1 && suits_panels(type, kRows)) {
    kernels->repack(stored.matrix, matrix.data());
    view.layout = Layout::kPanels;
  }
  const std::size_t copies = kWorkingSetBytes / matrix.size();
  std::vector<std::byte> weights;
  weights.reserve(kWorkingSetBytes);
  for (std::size_t i = 0; i < copies; ++i)
    weights.insert(weights.end(), matrix.begin(), matrix.end());
  const Inputs inputs(*kernels, type, random_floats(random, tokens * kColumns), kColumns);
  std::vector<float> output(tokens * kRows);
  for (std::size_t copy = 0; state.KeepRunning(); copy = (copy + 1) % copies) {
    view.data = &weights[copy * matrix.size()];
    kernels->multiply({view, inputs.rows.data(), tokens, output.data(), kRows});
  }
  report(state, matrix.size(), tokens * kRows * kColumns);
}

void attend(benchmark::State& state, const Kernels* kernels) {
  const std::size_t heads = state.range(0);
  Random random(1);
  const HeadLayout layout{CacheType::kF16, 128, 128};
  const Cache cache(random, layout, kSpanKeys);
  const auto queries = random_floats(random, heads * layout.key_width);
  std::vector<float> results(heads * span_result_floats(layout.value_width));
  while (state.KeepRunning()) {
    kernels->attend({layout, cache.pages.data(), 0, 0, kSpanKeys, queries.data(), heads, 0.1F},
                    results.data());
  }
  report(state, cache.bytes.size(), heads * kSpanKeys * (layout.key_width + layout.value_width));
}

void register_all() {
  for (const Kernels* kernels : supported_kernels()) {
    if (kernels == &reference_kernels()) continue;
    const std::string prefix = std::string(kernels->name) + "/";
    for (std::size_t index = 0; index < kWeightTypeCount; ++index) {
      const auto type = static_cast<WeightType>(index);
      const std::string name = prefix + std::string(info(type).name);
      benchmark::RegisterBenchmark(name.c_str(), multiply, kernels, type)
          ->ArgNames({"tokens", "repacked"})
          ->ArgsProduct({{1, 2, 4, 16, 32}, {0, 1}});
    }
    benchmark::RegisterBenchmark((prefix + "attention").c_str(), attend, kernels)
        ->ArgName("heads")
        ->Arg(1)
        ->Arg(8);
  }
}

}  // namespace
}  // namespace larder::kernels::test

int main(int argc, char** argv) {
  larder::kernels::test::register_all();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
