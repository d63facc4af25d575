#include "shared/families/senses.h"

#include "shared/base/error.h"
#include "shared/families/family.h"
#include "shared/families/tower_reader.h"

namespace larder::families {
namespace {

Senses read_senses(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options) {
  if (checkpoint.format == checkpoint::Format::kGguf) return {};
  const Family family = recognise(Config(checkpoint));
  for (const TowerKind& kind : known_towers()) {
    if (std::ranges::count(alternatives(kind.families), family.name) == 0) continue;
    if (TowerReader reader(checkpoint, checkpoint, options, kind.names); reader.has_tower())
      return kind.describe(reader);
  }
  return {};
}

}  // namespace

Senses describe_senses(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options) {
  Senses senses;
  try {
    senses = read_senses(checkpoint, options);
  } catch (const base::Error& error) {
    senses.why_blind = fmt::format("its vision tower cannot be used: {}", error.what());
  }
  if (!senses.sight && senses.why_blind.empty())
    senses.why_blind = "it has no vision tower that Larder supports";
  if (!senses.hearing && senses.why_deaf.empty())
    senses.why_deaf = "it has no audio tower that Larder supports";
  return senses;
}

}  // namespace larder::families
