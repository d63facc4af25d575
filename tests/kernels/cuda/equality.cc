// The GPU's kernels equal the reference bit for bit, on device 0 or under the shim.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cuda/self_check.h"
#include "kernels/samples.h"
#include "tests/kernels/cuda/checks.h"

namespace larder::kernels::test {
namespace {

using namespace cuda;

bool is_finite(float value) { return std::isfinite(value); }

class Comparison : public Checks {
 public:
  int run() {
    std::vector<WeightType> types;
    for (std::size_t i = 0; i < kTypeCount; ++i) {
      const WeightType type = types.emplace_back(static_cast<WeightType>(i));
      products(type);
      extremes(type);
      networks(type, static_cast<WeightType>((i + 7) % kTypeCount));
    }
    every_power_of_two();
    activations<32>(ActivationType::kInt8Per32);
    activations<256>(ActivationType::kInt8Per256);
    non_finite_inputs();
    refusals();
    check_answers(*device_, types, device_->allocate(kCheckBytes));
    return report(device_->name());
  }

 private:
  // In an allocation of its own, so that a sanitizer sees any step beyond it.
  template <typename Item>
  Item* on_device(const Item* items, std::size_t count) {
    std::byte* memory = device_->allocate(count * sizeof(Item));
    device_->copy(Queue::kWork, memory, items, count * sizeof(Item));
    device_->wait(Queue::kWork);
    return reinterpret_cast<Item*>(memory);
  }

  template <typename Item>
  std::vector<Item> on_host(const void* memory, std::size_t count) {
    std::vector<Item> items(count);
    device_->copy(Queue::kWork, items.data(), memory, count * sizeof(Item));
    device_->wait(Queue::kWork);
    return items;
  }

  std::byte* place(const Network& network) {
    std::byte* bundle = device_->allocate(Bundle(network).bytes);
    const std::size_t landing = landing_bytes(network);
    upload(*device_, network, bundle, landing > 0 ? device_->allocate(landing) : nullptr);
    device_->wait(Queue::kCopy);
    return bundle;
  }

  Preparation prepare(ActivationType type, const std::vector<float>& values,
                      std::uint32_t columns) {
    const auto tokens = static_cast<std::uint32_t>(values.size() / columns);
    const Preparation task{type, on_device(values.data(), values.size()), tokens, columns,
                           device_->allocate(tokens * prepared_bytes(type, columns))};
    device_->prepare(task);
    return task;
  }

  Products describe(const Matrix& weights, const std::vector<float>& values) {
    const Preparation inputs = prepare(info(weights.type).activations, values, weights.columns);
    const Job job{place({.down = weights}), 0, inputs.tokens};
    const std::vector<float> output(inputs.tokens * weights.rows, 7);
    return {.matrices = {Bundle({.down = weights}).down},
            .jobs = on_device(&job, 1),
            .job_count = 1,
            .most_tokens = inputs.tokens,
            .inputs = inputs.prepared,
            .input_type = inputs.type,
            .input_stride = prepared_bytes(inputs.type, weights.columns),
            .output = on_device(output.data(), output.size())};
  }

  std::vector<float> multiply(const Matrix& weights, const std::vector<float>& values) {
    const Products products = describe(weights, values);
    device_->multiply(products);
    return on_host<float>(products.output, products.most_tokens * weights.rows);
  }

  void compare(const std::string& what, const Matrix& weights, const std::vector<float>& values) {
    std::vector<std::uint32_t> rows(values.size() / weights.columns);
    std::iota(rows.begin(), rows.end(), 0);
    const auto wanted =
        reference_results({.down = weights}, {values.data(), rows.size(), weights.columns}, rows);
    expect(std::ranges::all_of(wanted, is_finite) && same_bits(wanted, multiply(weights, values)),
           std::string(info(weights.type).name) + ", " + what);
  }

  void products(WeightType type) {
    struct Shape {
      std::size_t rows, blocks, tokens;
    };
    const std::size_t unit = info(type).block_columns == 1 ? 37 : info(type).block_columns;
    const std::size_t round = 2048 / unit;  // of the vector kernel
    for (const Layout layout : layouts_of(type)) {
      for (const Shape shape :
           {Shape{1, 1, 1}, {16, round + 1, 1}, {37, 2, 4}, {32, 5, 5}, {70, 1, 9}, {3, 2, 41}}) {
        if (layout == Layout::kPanels && !suits_panels(type, shape.rows)) continue;
        const std::size_t columns = shape.blocks * unit;
        const Weights weights(random_, type, shape.rows, columns, layout);
        auto values = random_floats(random_, shape.tokens * columns, 3);
        if (shape.tokens > 2) {
          std::fill_n(values.begin(), columns, 0.0F);
          std::fill_n(values.begin() + columns, columns, 1e-38F);
        }
        compare(std::to_string(shape.rows) + " rows in layout " +
                    std::to_string(static_cast<int>(layout)),
                weights.matrix, values);
      }
    }
  }

  // The largest quants and sub-scales against activations of ±127, through both kernels.
  void extremes(WeightType type) {
    const WeightTypeInfo& format = info(type);
    if (format.block_columns == 1) return;
    std::vector<std::byte> blocks;
    for (const int fill : {0xFF, 0x7F, 0x80, 0x00}) {
      blocks.insert(blocks.end(), format.block_bytes, static_cast<std::byte>(fill));
      tame_scales(type, &blocks[blocks.size() - format.block_bytes]);
    }
    for (const std::size_t tokens : {2, 5}) {
      std::vector<float> values(format.block_columns, 1);
      values.resize(tokens * format.block_columns, -1);
      compare("at its extremes", {blocks.data(), type, 4, format.block_columns}, values);
    }
  }

  void every_power_of_two() {
    Weights weights(random_, WeightType::kMXFP4, 256, 32);
    for (std::size_t row = 0; row < 256; ++row)
      weights.bytes[1 + 17 * row] = static_cast<std::byte>(row);
    compare("every scale", weights.matrix, random_floats(random_, 32, 0.001F));
  }

  // Three experts in one run, with an up matrix of the gate's type and of another.
  void networks(WeightType type, WeightType other) {
    constexpr std::size_t kColumns = 256, kWidth = 40, kOutputs = 5, kTokens = 6;
    const std::vector<std::vector<std::uint32_t>> rows_by_expert = {{4}, {0, 1, 2, 3, 5}, {5, 0}};
    const auto values = random_floats(random_, kTokens * kColumns, 0.1F);
    const Inputs inputs{values.data(), kTokens, kColumns};
    for (const WeightType up_type : {type, other}) {
      std::vector<std::vector<float>> got, wanted;
      std::vector<Task> tasks;
      std::optional<Bundle> bundle;
      const Gating gating(static_cast<Gating::Kind>(random_() % (Gating::kSwigluOai + 1)), 0.5F,
                          0.75F);
      for (const auto& rows : rows_by_expert) {
        const Weights gate(random_, type, kWidth, kColumns);
        const Weights up(random_, up_type, kWidth, kColumns);
        const Weights down(random_, WeightType::kBF16, kOutputs, kWidth);
        const auto bias = random_floats(random_, kWidth + 1);
        const Network network{gate.matrix, up.matrix, down.matrix, bias.data(), &bias[1], gating};
        bundle.emplace(network);
        wanted.push_back(reference_results(network, inputs, rows));
        tasks.push_back({place(network), rows, got.emplace_back(rows.size() * kOutputs).data()});
      }
      Runner::Limits limits{.return_floats = 7};
      limits.allow(*bundle, kTokens, 8);
      Runner runner(*device_, limits, device_->allocate(limits.device_bytes()));
      runner.begin(inputs);
      runner.run(*bundle, tasks);
      runner.collect();
      expect(std::ranges::equal(got, wanted, same_bits),
             std::string(info(type).name) + " gating " + std::string(info(up_type).name));
    }
  }

  template <std::size_t kColumns>
  void activations(ActivationType type) {
    constexpr std::size_t kBlocks = 9;
    auto values = random_floats(random_, kBlocks * kColumns, 50);
    // With a largest of 127, these are ties.
    for (std::size_t i = 0; i < kColumns; ++i) values[i] = i == 3 ? 127 : i % 32 - 15.5F;
    std::vector<Int8Block<kColumns>> wanted(kBlocks);
    reference_kernels().prepare(type, values.data(), values.size(),
                                reinterpret_cast<std::byte*>(wanted.data()));
    const auto got =
        on_host<InputBlock<kColumns>>(prepare(type, values, values.size()).prepared, kBlocks);
    const auto same = [](const Int8Block<kColumns>& a, const Int8Block<kColumns>& b) {
      return std::ranges::equal(a.quants, b.quants) && a.scale == b.scale &&
             std::ranges::equal(a.sums_of_16, b.sums_of_16) &&
             std::equal(a.sums_of_32, a.sums_of_32 + kColumns / 32, b.sums_of_32);
    };
    expect(std::ranges::equal(got, wanted, same), "bytes per " + std::to_string(kColumns));
  }

  void non_finite_inputs() {
    for (const WeightType type : {WeightType::kF16, WeightType::kQ4_0, WeightType::kQ4_K}) {
      const Weights weights(random_, type, 1, 256);
      for (const float poison : {NAN, -NAN, INFINITY}) {
        auto values = random_floats(random_, 256);
        values[100] = poison;
        expect(!is_finite(multiply(weights.matrix, values)[0]), "a non-finite input shows");
      }
    }
  }

  void refusals() {
    const auto refuses = [&](WeightType type, const std::string& words, auto spoil) {
      Products products = describe(Weights(random_, type, 16, 256).matrix, std::vector<float>(256));
      spoil(products, products.matrices[0]);
      expect_error(words, [&] { device_->multiply(products); });
    };
    using enum WeightType;
    for (const WeightType type : {kQ4_K, kMXFP4, kF8})
      refuses(type, "group size", [](Products&, Packed& m) { m.group_columns = 0; });
    refuses(kQ4_K, "group size", [](Products&, Packed& m) { m.group_columns = 32; });
    refuses(kQ4_K, "whole blocks", [](Products&, Packed& m) { m.columns = 288; });
    refuses(kQ4_K, "prepared for them", [](Products&, Packed& m) { m.columns = 512; });
    refuses(kF16, "prepared for them", [](Products&, Packed& m) { m.type = kBF16; });
    refuses(kF16, "known weight type",
            [](Products&, Packed& m) { m.type = static_cast<WeightType>(kTypeCount); });
    refuses(kF16, "a row", [](Products&, Packed& m) { m.rows = 0; });
    refuses(kF16, "65,535 jobs", [](Products& p, Packed&) { p.job_count = kMaxJobs + 1; });

    Weights scaled(random_, kF8, 16, 256);
    scaled.matrix.grid.block_columns = 0;
    expect_error("group size", [&] { place({.down = scaled.matrix}); });
    const Weights bytes(random_, kQ8_0, 16, 256, Layout::kColumns);
    expect_error("a layout", [&] { place({.down = bytes.matrix}); });
    expect_error("fit together", [&] { place({bytes.matrix, bytes.matrix, bytes.matrix}); });
    expect_error("whole groups",
                 [&] { prepare(ActivationType::kInt8Per256, std::vector<float>(32), 32); });
    device_->wait(Queue::kCopy);  // a refused upload may have begun to read its weights
  }

  std::unique_ptr<Device> device_ = open_device(0);
  Random random_{1};
};

}  // namespace
}  // namespace larder::kernels::test

int main() try {
  using namespace larder::kernels::test;
  return has_device() ? Comparison().run() : kSkipped;
} catch (const std::exception& error) {
  std::printf("failed: %s\n", error.what());
  return 1;
}
