#include "services/compute/weight_summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace larder::compute {
namespace {

using BytesByType = std::map<kernels::WeightType, std::uint64_t>;

std::string describe(const BytesByType& bytes) {
  if (bytes.size() == 1) return std::string(kernels::info(bytes.begin()->first).name);
  std::vector<std::pair<std::uint64_t, std::string_view>> types;
  double total = 0;
  for (const auto& [type, own] : bytes) {
    types.emplace_back(own, kernels::info(type).name);
    total += own;
  }
  std::ranges::sort(types, std::greater());
  std::string text;
  for (const auto& [own, name] : types) {
    const double percent = 100 * own / total;
    text += fmt::format("{}{} {:.{}f}%", text.empty() ? "" : ", ", name, percent,
                        percent < 1 || percent > 99 ? 1 : 0);
  }
  return text;
}

}  // namespace

std::string describe_weight_types(const families::LoadPlan& plan) {
  BytesByType dense, experts;
  for (const families::DenseWeight& weight : plan.dense) {
    if (weight.use != families::DenseUse::kNumbers) dense[weight.type] += weight.bytes();
  }
  for (const families::ExpertLayer& layer : plan.layers) {
    for (const families::Expert& expert : layer.experts) {
      for (const families::StoredMatrix& part : expert.parts)
        experts[part.type] += part.range.bytes + part.scales.bytes;
    }
  }
  return fmt::format("dense weights {}; experts {}", describe(dense), describe(experts));
}

}  // namespace larder::compute
