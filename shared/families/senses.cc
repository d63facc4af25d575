#include "shared/families/senses.h"

#include "shared/base/error.h"
#include "shared/checkpoint/projectors.h"
#include "shared/families/family.h"
#include "shared/families/tower_reader.h"

namespace larder::families {
namespace {

using checkpoint::Checkpoint;

bool lists(std::string_view names, std::string_view name) {
  return std::ranges::count(alternatives(names), name) > 0;
}

// A GGUF does not tell apart the families that share an architecture.
bool may_have(const Checkpoint& model, const TowerKind& kind) {
  const Family own = recognise(Config(model));
  if (model.format != checkpoint::Format::kGguf) return lists(kind.families, own.name);
  return std::ranges::any_of(known_families(), [&](const Family& family) {
    return lists(kind.families, family.name) && family.gguf_architecture == own.gguf_architecture;
  });
}

Senses read_own_projector(const Checkpoint& model, const base::LoadOptions& options) {
  std::string first_objection;
  for (const checkpoint::Projector& found : checkpoint::find_projectors(model)) {
    try {
      const Checkpoint projector = checkpoint::open_projector(found.path, model);
      Senses senses = read_projector(model, projector, options);
      if (found.is_sure || checkpoint::are_named_alike(model, projector)) return senses;
      base::fail("{} may be another model's; if it is this one's, name it with --mmproj",
                 found.path.string());
    } catch (const base::Error& error) {
      if (first_objection.empty()) first_objection = error.what();
    }
  }
  if (!first_objection.empty()) throw base::Error(first_objection);
  const auto is_possible = [&](const TowerKind& kind) {
    return !kind.gguf_projector.empty() && may_have(model, kind);
  };
  if (std::ranges::none_of(known_towers(), is_possible)) return {};
  return {.why_blind =
              "it has no mmproj file beside it; if the model has one, fetch it with `larder pull`, "
              "or name it with --mmproj"};
}

Senses find_senses(const Checkpoint& model, const base::LoadOptions& options) {
  if (options.mmproj == base::kNoProjector) {
    const std::string why = "the server was started with --mmproj none";
    return {.why_blind = why, .why_deaf = why};
  }
  if (!options.mmproj.empty())
    return read_projector(model, checkpoint::open_projector(options.mmproj, model), options);
  try {
    return model.format == checkpoint::Format::kGguf ? read_own_projector(model, options)
                                                     : read_folder_towers(model, options);
  } catch (const base::Error& error) {
    return {.why_blind = fmt::format("its vision tower cannot be used: {}", error.what()),
            .is_refused = true};
  }
}

}  // namespace

Senses read_folder_towers(const Checkpoint& folder, const base::LoadOptions& options,
                          ProjectorNotes* notes) {
  for (const TowerKind& kind : known_towers()) {
    if (!may_have(folder, kind)) continue;
    TowerReader reader(folder, folder, options, kind.names);
    if (!reader.has_tower()) continue;
    reader.notes = notes;
    if (notes != nullptr) {
      if (kind.gguf_projector.empty()) base::fail("GGUF has no form for it");
      reader.in_gguf("has_vision_encoder", true);
      reader.in_gguf("projector_type", std::string(alternatives(kind.gguf_projector).front()));
      reader.in_gguf("vision.projection_dim", reader.hidden());
    }
    return kind.describe(reader);
  }
  return {};
}

Senses read_projector(const Checkpoint& model, const Checkpoint& projector,
                      const base::LoadOptions& options) {
  const checkpoint::Keys keys(*projector.metadata, projector.path, "clip.");
  // A file with towers for both images and sound gives a type for each.
  const char* key = keys.has("vision.projector_type") ? "vision.projector_type" : "projector_type";
  const std::string type = keys.required(key, keys.text(key));
  const std::vector<TowerKind> kinds = known_towers();
  const auto has_type = [&](const TowerKind& kind) { return lists(kind.gguf_projector, type); };
  if (type.empty() || std::ranges::none_of(kinds, has_type))
    keys.refuse(key, "that tower is not supported");
  for (const TowerKind& kind : kinds) {
    if (!has_type(kind) || !may_have(model, kind)) continue;
    TowerReader reader(model, projector, options, kind.names);
    if (keys.count("vision.projection_dim").value_or(reader.hidden()) != reader.hidden())
      keys.refuse("vision.projection_dim", fmt::format("the model is {} wide", reader.hidden()));
    return kind.describe(reader);
  }
  keys.refuse(key, fmt::format("a model of the family {} has no such tower",
                               recognise(Config(model)).name));
}

Senses describe_senses(const Checkpoint& checkpoint, const base::LoadOptions& options) {
  Senses senses = find_senses(checkpoint, options);
  if (!senses.sight && senses.why_blind.empty())
    senses.why_blind = "it has no vision tower that Larder supports";
  if (!senses.hearing && senses.why_deaf.empty())
    senses.why_deaf = "it has no audio tower that Larder supports";
  return senses;
}

}  // namespace larder::families
