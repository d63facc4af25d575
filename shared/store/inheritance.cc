#include "shared/store/inheritance.h"

#include "shared/base/hash.h"
#include "shared/base/log.h"
#include "shared/store/sequence_layout.h"
#include "shared/store/state_file.h"

namespace larder::store {
namespace {

namespace fs = std::filesystem;

// A share has another identity than the whole, and must not take its place.
fs::path heir_path(const fs::path& state_dir, const families::Model& model) {
  return state_dir /
         fmt::format("{:016x}{}.heir", model.fingerprint, model.is_share ? "-share" : "");
}

bool is_heir(const fs::path& state_dir, const families::Model& model, std::uint64_t identity) {
  std::uint64_t heir = 0;
  return read_state_file(heir_path(state_dir, model), StateKind::kHeir, model.fingerprint,
                         std::as_writable_bytes(std::span(&heir, 1))) &&
         heir == identity;
}

// As that release hashed a plan.
std::uint64_t former_plan_hash(const families::LoadPlan& plan) {
  base::Hash hash;
  const auto add = [&](const families::StoredMatrix& matrix) {
    hash.add(matrix.type).add(matrix.rows).add(matrix.columns);
    hash.add(matrix.range.file).add(matrix.range.offset).add(matrix.range.bytes);
    hash.add(matrix.layout).add(matrix.scales.file).add(matrix.scales.offset);
  };
  hash.add(plan.rope_scaling).add(plan.dense.size());
  for (const families::DenseWeight& weight : plan.dense) {
    hash.add(weight.type);
    add(weight.stored);
  }
  for (const families::ExpertLayer& layer : plan.layers) {
    hash.add(layer.top_k).add(layer.experts.size());
    for (const families::Expert& expert : layer.experts) {
      hash.add(expert.parts.size());
      for (const families::StoredMatrix& part : expert.parts) add(part);
    }
  }
  for (const families::RowTable& table : plan.tables) {
    hash.add(table.rows_per_token);
    for (const families::StoredMatrix& shard : table.shards) add(shard);
  }
  return hash.value();
}

}  // namespace

void claim_inheritance(const fs::path& state_dir, const families::Model& model,
                       std::uint64_t identity) try {
  const fs::path path = heir_path(state_dir, model);
  if (fs::exists(path)) return;
  write_state_file(path, StateKind::kHeir, model.fingerprint,
                   std::as_bytes(std::span(&identity, 1)));
} catch (const std::exception& error) {
  base::log_warning("what an earlier release saved is not used: {}", error.what());
}

std::optional<std::uint64_t> inherited_state_identity(const fs::path& state_dir,
                                                      const families::Model& model,
                                                      base::KvType kv_type,
                                                      std::uint64_t identity) {
  if (!is_heir(state_dir, model, identity)) return std::nullopt;
  return state_identity(model, kv_type, model.fingerprint, former_plan_hash(model.plan));
}

std::vector<float> read_heat(const fs::path& state_dir, const families::Model& model,
                             std::uint64_t identity) {
  std::size_t experts = 0;
  for (std::size_t i = 0; i < model.own_expert_layers(); ++i)
    experts += model.plan.layers[i].experts.size();
  std::vector<float> heat(experts);
  const auto read = [&](std::uint64_t name) {
    return read_state_file(heat_path(state_dir, name), StateKind::kHeat, name,
                           std::as_writable_bytes(std::span(heat)));
  };
  if (read(identity)) return heat;
  // `larder mirror` may come before any instance, and claims nothing.
  std::error_code unknown;
  const bool is_unclaimed = !fs::exists(heir_path(state_dir, model), unknown);
  if ((is_unclaimed || is_heir(state_dir, model, identity)) && read(model.fingerprint)) return heat;
  return std::vector<float>(experts);
}

}  // namespace larder::store
