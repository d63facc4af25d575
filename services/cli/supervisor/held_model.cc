#include "services/cli/supervisor/held_model.h"

#include <malloc.h>

#include <algorithm>

#include "shared/base/error.h"
#include "shared/base/host.h"
#include "shared/families/identity.h"
#include "shared/mirror/copies.h"
#include "shared/policy/trace_writer.h"
#include "shared/store/state_file.h"
#include "shared/store/weight_segment.h"

namespace larder::cli {
namespace {

std::optional<std::string> object_to(const store::WeightSegment& kept,
                                     const base::BudgetOptions& options) try {
  if (store::plan_budget(kept.model(), options, kept.host()).streamed != kept.layout().streamed)
    return "it was made with another memory, and other dense weights stream";
  kept.plan_budget(options);
  if (auto reason = kept.objection()) return reason;
  return kept.find_other_file();
} catch (const base::Error& error) {
  return error.what();
}

}  // namespace

HeldModel::HeldModel(const base::Settings& settings)
    : holder_(settings.source, [&](const checkpoint::Checkpoint& checkpoint) {
        model_ = families::describe(checkpoint, settings.load);
      }) {}

void HeldModel::forget_description() {
  model_ = {};
  ::malloc_trim(0);
}

std::optional<std::string> HeldModel::check(const base::Instance& instance,
                                            const base::Settings& settings) const {
  for (const std::string& folder : settings.source.mirrors) mirror::check(folder, model_);
  if (!settings.state_dir.empty()) store::create_state_folder(settings.state_dir);
  if (!settings.trace.empty()) {
    const policy::TraceWriter check(settings.trace, model_.own_expert_layers(),
                                    most_experts(model_.plan));
  }
  base::Host host = base::inspect_host();
  std::optional<std::string> reason;
  if (auto kept = store::Segment::attach(instance, store::SegmentKind::kWeights)) {
    host.available_bytes = std::min(host.ram_bytes, host.available_bytes + kept->taken_bytes());
    reason = store::WeightSegment::mismatch(*kept, model_);
    if (!reason) reason = object_to({std::move(*kept), model_}, settings.budget());
    if (!reason) return std::nullopt;
  }
  store::plan_budget(model_, settings.budget(), host);
  return reason;
}

void HeldModel::prefetch_samples(Supervisor& supervisor) const {
  constexpr std::size_t kSamplesAStep = 64;
  std::size_t asked = 0;
  families::prefetch_samples(model_, [&] {
    if (asked++ % kSamplesAStep == 0) supervisor.step(std::chrono::milliseconds(0));
    return !supervisor.all_ready();
  });
}

}  // namespace larder::cli
