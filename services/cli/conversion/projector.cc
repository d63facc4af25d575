#include "services/cli/conversion/projector.h"

#include <fmt/ranges.h>

#include "shared/base/error.h"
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

// What the processor's settings decide, for a few images and for sound.
std::string sample_recipes(const families::Senses& senses) {
  std::string text = senses.sight.value().markers.part;
  for (const media::Size image : {media::Size{30, 20}, {640, 480}, {200, 9000}, {8000, 6000}}) {
    for (const media::View& view : senses.sight->lay_out(image).views) {
      const media::Resize& last = view.resizes.back();
      const media::Backdrop behind = view.backdrop.value_or(media::Backdrop());
      text += fmt::format("{}\n", std::tuple(view.tokens, last.size.width, last.size.height,
                                             fmt::underlying(last.filter), behind.side,
                                             behind.top_left, behind.other));
    }
  }
  if (const auto& h = senses.hearing) {
    text += fmt::format("{}", std::tie(h->markers.part, h->sample_rate, h->hop, h->window, h->fft,
                                       h->bands, h->levels, h->least, h->most));
  }
  return text;
}

}  // namespace

std::optional<ProjectorForm> make_projector_form(const checkpoint::Checkpoint& folder) {
  families::ProjectorNotes notes;
  const families::Senses senses = families::read_folder_towers(folder, {}, &notes);
  if (!senses.sight) return std::nullopt;
  // llama.cpp requires these even of a tower that has no use for them.
  notes.settings.emplace("vision.image_size", 224U);
  for (const char* key :
       {"embedding_length", "feed_forward_length", "block_count", "attention.head_count"})
    notes.settings.emplace(fmt::format("vision.{}", key), 0U);
  ProjectorForm form{{.architecture = "clip", .settings = notes.settings}, notes.of_model};
  for (const auto& [name, note] : notes.tensors)
    form.file.tensors.push_back(tower_tensor(name, note));
  for (const auto& [name, values] : notes.vectors_of_model) {
    form.tensors_of_model.push_back(
        {.name = name,
         .shape = {values.size()},
         .held = {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}});
  }
  form.hears = senses.hearing.has_value();
  if (sample_recipes(families::read_projector(folder, preview(folder, form.file), {})) !=
      sample_recipes(senses))
    base::fail("GGUF has no form for its processor's settings");
  return form;
}

}  // namespace larder::cli
