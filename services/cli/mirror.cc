#include <unistd.h>

#include <algorithm>

#include "services/cli/hub/hub.h"
#include "services/cli/mirroring/choice.h"
#include "services/cli/mirroring/writer.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/parse.h"
#include "shared/base/settings_flags.h"
#include "shared/families/identity.h"
#include "shared/store/inheritance.h"
#include "shared/store/weight_segment.h"

namespace larder::cli {
namespace {

// While it lives, root is the user as whom systemd runs the instance.
class OwnersRights {
 public:
  explicit OwnersRights(const std::string& instance) {
    if (const auto owner = base::Instance::system_owner(instance)) std::ignore = ::seteuid(*owner);
  }
  OwnersRights(const OwnersRights&) = delete;
  OwnersRights& operator=(const OwnersRights&) = delete;
  ~OwnersRights() { std::ignore = ::seteuid(::getuid()); }
};

// Of the instance's cache if that holds this model, or else as it was saved. Zeros without either.
std::vector<float> find_heat(const families::Model& model, const base::Settings& settings) {
  const std::uint64_t identity = families::read_identity(model);
  const OwnersRights rights(settings.instance);
  const base::Instance instance(settings.instance);
  auto segment = store::Segment::attach(instance, store::SegmentKind::kWeights);
  if (segment && !store::WeightSegment::mismatch(*segment, model)) {
    const store::WeightSegment weights(std::move(*segment), model);
    if (weights.facts().identity == identity) return {weights.heat().begin(), weights.heat().end()};
  }
  if (settings.state_dir.empty()) return {0};
  return store::read_heat(settings.state_dir, model, identity);
}

bool suits_mirror(std::string_view name) {
  constexpr std::string_view kOffered[] = {"model",      "mirror",       "instance",    "state-dir",
                                           "dense-type", "rope-scaling", "speculation", "share"};
  return std::ranges::count(kOffered, name) > 0;
}

}  // namespace

void mirror_model(base::Command command, base::Arguments arguments) {
  std::string folder;
  base::Size size{.share = 1};
  command.options = {
      {"--to", "FOLDER", "Where the mirror lies", [&](const std::string& text) { folder = text; },
       true},
      {"--size", "SIZE", "The most that it may take: 100G, or 25% of the model [100%]",
       [&](const std::string& text) { size = base::parse_size(text); }}};
  std::optional<base::Settings> settings =
      base::parse_settings(std::move(command), arguments, suits_mirror);
  if (!settings) return;
  if (settings->source.model.empty()) base::fail<base::UsageError>("mirror needs a model");
  defer_stop_signals();
  settings->source.model = resolve_model(settings->source.model);
  const families::Model model = families::describe(settings->source, settings->load);
  std::uint64_t model_bytes = 0;
  for (const checkpoint::File& file : model.plan.files) model_bytes += file.bytes;

  const std::vector<float> heat = find_heat(model, *settings);
  const MirrorChoice choice = choose_hottest(model, heat, size.of(model_bytes));
  if (choice.experts == 0)
    base::fail("{} holds no expert; raise --size", base::format_bytes(size.of(model_bytes)));
  if (size.of(model_bytes) < model_bytes && std::ranges::max(heat) == 0) {
    print_note(
        "No heat is known, so each layer gives its first experts. Run this again beside the "
        "instance, with its settings, or with its --state-dir.");
  }
  const std::uint64_t copied = update_mirror(folder, model, choice.index);
  print_note(fmt::format("{} experts; {} copied now", choice.experts, base::format_bytes(copied)));
  print_result(std::filesystem::absolute(folder).string() + "\n");
}

}  // namespace larder::cli
