#include "shared/store/storage_identity.h"

#include <random>
#include <set>

#include "kernels/reference/decode.h"
#include "kernels/reference/encode.h"
#include "kernels/reference/reference.h"
#include "shared/base/hash.h"

namespace larder::store {
namespace {

using kernels::kPanelRows;
using kernels::WeightType;

constexpr std::uint32_t kSampleColumns = 512;  // two blocks of any type, or more

// One panel. Without the top two bits of any byte, every number is finite and small.
std::vector<std::byte> sample_bytes(WeightType type) {
  std::vector<std::byte> bytes(kPanelRows * kernels::row_bytes(type, kSampleColumns));
  std::minstd_rand draw;  // NOLINT(bugprone-random-generator-seed): the same on every run
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(draw() >> 8 & 0x3F);
  return bytes;
}

std::vector<float> sample_values() {
  std::vector<float> values(kSampleColumns);
  for (std::uint32_t i = 0; i < kSampleColumns; ++i)
    values[i] = static_cast<float>(i * i % 251) / 64 - 2;
  return values;
}

void add_repacked(base::Hash& hash, WeightType type) {
  const std::vector<std::byte> rows = sample_bytes(type);
  std::vector<std::byte> panels(rows.size());
  kernels::reference::repack({rows.data(), type, kPanelRows, kSampleColumns}, panels.data());
  hash.add_bytes(panels);
}

void add_decoded(base::Hash& hash, WeightType type) {
  if (kernels::info(type).scales_apart) return;
  const std::vector<std::byte> rows = sample_bytes(type);
  std::vector<float> values(kSampleColumns);
  kernels::decode_row({rows.data(), type, kPanelRows, kSampleColumns}, 0, values);
  hash.add_bytes(std::as_bytes(std::span(values)));
}

void add_encoded(base::Hash& hash, WeightType type) {
  std::vector<std::byte> row(kernels::row_bytes(type, kSampleColumns));
  kernels::encode_row(type, sample_values(), row.data());
  hash.add_bytes(row);
}

void add_adjusted(base::Hash& hash, families::Adjustment adjustment) {
  const std::vector<float> values = sample_values();
  const families::DenseWeight weight{.stored = {.rows = 1, .columns = kSampleColumns},
                                     .adjustment = adjustment};
  const std::vector<float> adjusted = weight.rebuild(
      weight.stored.view(reinterpret_cast<const std::byte*>(values.data()), nullptr));
  hash.add_bytes(std::as_bytes(std::span(adjusted)));
}

}  // namespace

std::uint64_t storage_identity(const families::LoadPlan& plan, const ExpertTable& experts) {
  base::Hash hash(families::hash(plan, /*rope_scaling=*/""));
  std::set<WeightType> repacked, decoded, encoded;
  std::set<families::Adjustment> adjustments;
  const auto note_layout = [&](WeightType type, std::uint32_t rows) {
    const bool has_panels = kernels::suits_panels(type, rows);
    if (has_panels) repacked.insert(type);
    hash.add(has_panels);
  };
  for (const families::DenseWeight& weight : plan.dense) {
    note_layout(weight.type, weight.rows());
    if (weight.type == weight.stored.type && !weight.is_rebuilt()) continue;
    decoded.insert(weight.stored.type);
    encoded.insert(weight.type);
    adjustments.insert(weight.adjustment);
  }
  for (ExpertId id = 0; id < experts.size(); ++id) {
    for (const families::StoredMatrix& part : experts.parts(id)) note_layout(part.type, part.rows);
    hash.add(experts.range_offset(id, experts.ranges(id).size() - 1));
  }
  for (std::size_t i = 0; const SizeClass& size : experts.size_classes()) {
    for (std::uint32_t slot = 0; slot < size.most_slots(); ++slot)
      hash.add(experts.slot_offset(i, slot));
    ++i;
  }
  for (const WeightType type : repacked) add_repacked(hash, type);
  for (const WeightType type : decoded) add_decoded(hash, type);
  for (const WeightType type : encoded) add_encoded(hash, type);
  for (const families::Adjustment adjustment : adjustments) add_adjusted(hash, adjustment);
  return hash.value();
}

}  // namespace larder::store
