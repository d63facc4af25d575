#include "services/compute/towers/tower_weights.h"

#include <cstring>
#include <numeric>

#include "kernels/reference/decode.h"
#include "shared/base/hash.h"
#include "shared/checkpoint/input_file.h"

namespace larder::compute {
namespace {

constexpr std::size_t kSampleBytes = 4096;

std::uint64_t hash_sample(std::string_view bytes) {
  return base::Hash().add(bytes.substr(0, kSampleBytes)).value();
}

const std::byte* start_of(std::string_view bytes) { return std::as_bytes(std::span(bytes)).data(); }

}  // namespace

TowerWeights::TowerWeights(const families::Tower& tower, const store::TowerMemory& memory,
                           const kernels::Kernels& kernels, bool stay)
    : tower_(tower),
      kernels_(kernels),
      stay_(stay),
      room_bytes_(stay ? memory.all_weight_bytes() : memory.pass_weight_bytes()),
      matrices_(tower.weights.size()) {}

// Calls take(id, bytes) with the start of each one's numbers.
template <typename Take>
void TowerWeights::read(std::span<const families::WeightId> ids, std::uint64_t most_bytes,
                        Take take) const {
  for (std::uint32_t file = 0; file < tower_.files.size(); ++file) {
    std::vector<families::WeightId> own;
    std::vector<checkpoint::FileRange> ranges;
    for (const families::WeightId id : ids) {
      const checkpoint::FileRange& range = tower_.weights[id].stored.range;
      if (range.file != file) continue;
      own.push_back(id);
      ranges.push_back({file, range.offset, std::min(range.bytes, most_bytes)});
    }
    if (own.empty()) continue;
    checkpoint::InputFile(tower_.files[file])
        .read_each(ranges, [&](std::size_t i, std::string_view bytes) { take(own[i], bytes); });
  }
}

std::uint64_t TowerWeights::identity() {
  if (samples_.empty()) {
    std::vector<families::WeightId> all(tower_.weights.size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::uint64_t> samples(all.size());
    read(all, kSampleBytes,
         [&](families::WeightId id, std::string_view bytes) { samples[id] = hash_sample(bytes); });
    samples_ = std::move(samples);
  }
  base::Hash hash;
  for (const families::DenseWeight& weight : tower_.weights) hash.add(hash_format(weight.stored));
  return hash.add_bytes(std::as_bytes(std::span(samples_))).value();
}

kernels::Matrix TowerWeights::place(const families::DenseWeight& weight, std::string_view bytes,
                                    std::byte* into) const {
  const families::StoredMatrix& stored = weight.stored;
  const std::string scales = stored.scales.bytes == 0
                                 ? std::string()
                                 : checkpoint::InputFile(tower_.files[stored.scales.file])
                                       .read(stored.scales.offset, stored.scales.bytes);
  const kernels::Matrix rows = stored.view(start_of(bytes), start_of(scales));
  if (weight.use == families::DenseUse::kNumbers) {
    auto* numbers = reinterpret_cast<float*>(into);
    for (std::size_t row = 0; row < rows.rows; ++row)
      kernels::decode_row(rows, row, {numbers + row * rows.columns, rows.columns});
    return {into, kernels::WeightType::kF32, rows.rows, rows.columns};
  }
  std::byte* own_scales = into + ops::whole_lines(bytes.size());
  std::memcpy(own_scales, scales.data(), scales.size());
  if (weight.use == families::DenseUse::kProduct && kernels::suits_panels(rows.type, rows.rows) &&
      scales.empty()) {
    kernels_.repack(rows, into);
    return stored.view_panels(into, nullptr);
  }
  std::memcpy(into, bytes.data(), bytes.size());
  return stored.view(into, own_scales);
}

std::span<const kernels::Matrix> TowerWeights::load(std::span<const families::WeightId> ids) {
  assert(!samples_.empty());
  if (room_.size() == 0) room_ = Buffer<std::byte>(room_bytes_);
  if (!stay_) {
    std::ranges::fill(matrices_, kernels::Matrix());
    used_bytes_ = 0;
  }
  std::vector<families::WeightId> lacking;
  std::ranges::copy_if(ids, std::back_inserter(lacking),
                       [this](families::WeightId id) { return matrices_[id].data == nullptr; });
  read(lacking, UINT64_MAX, [this](families::WeightId id, std::string_view bytes) {
    const families::DenseWeight& weight = tower_.weights[id];
    if (hash_sample(bytes) != samples_[id]) {
      base::fail("{}: it has changed since it was opened",
                 tower_.files[weight.stored.range.file].path.string());
    }
    assert(used_bytes_ + store::TowerMemory::bytes_of(weight) <= room_bytes_);
    matrices_[id] = place(weight, bytes, room_.data() + used_bytes_);
    used_bytes_ += store::TowerMemory::bytes_of(weight);
  });
  return matrices_;
}

void TowerWeights::end_span() {
  if (!stay_) room_ = {};
}

}  // namespace larder::compute
