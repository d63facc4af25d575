#include "services/cli/conversion/form.h"

#include <nlohmann/json.hpp>

#include "services/cli/conversion/settings.h"
#include "shared/base/error.h"

namespace larder::cli {
namespace {

// A later pass of a loop has no tensors of its own but those that the load plan lists.
bool is_repeat(const families::Layer& layer) {
  const auto* network = layer.find<families::FeedForward>();
  return network != nullptr && network->is_repeat;
}

}  // namespace

// Reads need a file to be open, and get one of the folder's.
checkpoint::Checkpoint preview(const checkpoint::Checkpoint& folder, const GgufForm& form) {
  base::Json metadata{{"general.architecture", form.architecture}};
  for (const auto& [key, value] : form.settings) {
    metadata[fmt::format("{}.{}", form.architecture, key)] =
        std::visit([](const auto& held) { return base::Json(held); }, value);
  }
  checkpoint::Checkpoint file{
      .path = "the GGUF",
      .files = {*std::ranges::max_element(folder.files, {}, &checkpoint::File::bytes)},
      .metadata = std::make_shared<const base::Json>(std::move(metadata))};
  std::string held;
  for (const OutputTensor& tensor : form.tensors) {
    file.tensors[tensor.name] = {
        tensor.type,
        std::string(tensor.has_integers ? "I32" : kernels::info(tensor.type).name),
        tensor.shape,
        {0, held.size(), tensor.held.size()}};
    held += tensor.held;
  }
  file.sources.fetch = [held](const std::filesystem::path& /*path*/, std::uint64_t offset,
                              std::uint64_t bytes) {
    std::string part = held.substr(std::min<std::size_t>(offset, held.size()), bytes);
    part.resize(bytes);
    return part;
  };
  return file;
}

GgufForm make_form(const checkpoint::Checkpoint& checkpoint, const families::Family& family,
                   const TypeChoice& types, const families::GgufSettings& for_tables) {
  families::GgufNotes notes;
  const families::Config config(checkpoint, {}, &notes);
  families::Weights weights(checkpoint, config, family);
  families::Model model = family.describe(config, weights);
  std::erase_if(model.layers, is_repeat);
  const bool is_dense = most_experts(model.plan) == 1 && !family.gguf_dense_architecture.empty();
  GgufForm form{is_dense ? family.gguf_dense_architecture : family.gguf_architecture,
                model.vocabulary, list_settings(model, notes),
                list_tensors(family, model, notes, types), model.skipped};
  if (!model.plan.tables.empty()) form.settings.insert(for_tables.begin(), for_tables.end());
  // A config.json can say more than a GGUF, and it is better to learn that before hours of work.
  const checkpoint::Checkpoint file = preview(checkpoint, form);
  try {
    families::describe(file, {.mmproj = base::kNoProjector});
  } catch (const base::Error& error) {
    std::string_view cause = error.what();
    for (const std::string& start :
         {file.path.string() + ": ", file.files.front().path.string() + ": "}) {
      if (cause.starts_with(start)) cause.remove_prefix(start.size());
    }
    base::fail("cannot convert {}, because its GGUF could not be read back: {}",
               checkpoint.path.string(), cause);
  }
  return form;
}

}  // namespace larder::cli
