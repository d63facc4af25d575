#include "services/cli/conversion/projector.h"

#include "shared/families/projector_notes.h"
#include "shared/families/senses.h"

namespace larder::cli {
namespace {

using kernels::WeightType;

// Float matrices keep their type. llama.cpp wants every other tensor in F32.
OutputTensor tower_tensor(const std::string& name, const families::TowerTensorNote& note) {
  const WeightType type = note.stored.type;
  const bool is_half = type == WeightType::kF16 || type == WeightType::kBF16;
  return {.name = name,
          .shape = note.shape,
          .type = note.is_matrix && note.shape.size() == 2 && is_half ? type : WeightType::kF32,
          .sources = {{.stored = note.stored}},
          .row_order = note.rows,
          .column_order = note.columns};
}

}  // namespace

std::optional<ProjectorForm> make_projector_form(const checkpoint::Checkpoint& folder) {
  families::ProjectorNotes notes;
  if (!families::read_folder_towers(folder, {}, &notes).sight) return std::nullopt;
  ProjectorForm form{{.architecture = "clip", .settings = notes.settings}, notes.of_model};
  for (const auto& [name, note] : notes.tensors)
    form.file.tensors.push_back(tower_tensor(name, note));
  families::read_projector(folder, preview(folder, form.file), {});
  return form;
}

}  // namespace larder::cli
