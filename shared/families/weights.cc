#include "shared/families/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "kernels/reference/decode.h"
#include "shared/base/hash.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/safetensors.h"
#include "shared/families/draft_head.h"
#include "shared/families/family.h"

namespace larder::families {
namespace {

using checkpoint::Format;
using checkpoint::kDraftFile;

constexpr std::string_view kRoot = "model.";
constexpr std::string_view kLayers = "model.layers.";
constexpr std::string_view kBlocks = "blk.";  // GGUF's
// What a checkpoint may have in place of kRoot.
constexpr std::array kOtherRoots{"model.language_model.",
                                 "language_model.model.",
                                 "model.llm.",
                                 "model.text_model.",
                                 "backbone.",
                                 "bert.",
                                 ""};

// transformers saves Kimi K2.5's layers under its vision tower's word for them.
constexpr std::array kLayerLists{"layers.", "blocks.", "encoder.layer."};

constexpr std::string_view kTower = "a vision tower";
constexpr std::string_view kAudio = "an audio tower";
constexpr std::string_view kDraft = "a draft head";
constexpr auto kUnusedParts =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"model.visual.", kTower},
                                                                  {"visual.", kTower},
                                                                  {"vision_tower.", kTower},
                                                                  {"vision.", kTower},
                                                                  {"model.vision_tower.", kTower},
                                                                  {"vision_encoder.", kTower},
                                                                  {"model.audio_tower.", kAudio},
                                                                  {"aligner.", kTower},
                                                                  {"mm_projector.", kTower},
                                                                  {"model.audio.", kAudio},
                                                                  {"v.", kTower},
                                                                  {"mm.", kTower},
                                                                  {"mtp.", kDraft},
                                                                  {"model.mtp.", kDraft},
                                                                  {"model.mtp_layers.", kDraft},
                                                                  {"mtp_dspark.", kDraft}});

bool is_draft_file(const checkpoint::File& file) { return file.path.filename() == kDraftFile; }

void fill_in(std::string& name, std::string_view placeholder, std::uint32_t number) {
  if (const std::size_t at = name.find(placeholder); at != name.npos) {
    name.replace(at, placeholder.size(), std::to_string(number));
  }
}

}  // namespace

std::vector<std::string> spellings(const Family& family, TensorId id, Format format) {
  std::vector<std::string> names;
  const bool gguf = format == Format::kGguf;
  const auto append = [&](std::string_view list) {
    for (const std::string_view pattern : alternatives(list)) {
      assert(!pattern.empty());
      std::string& name = names.emplace_back(pattern);
      if (pattern.front() == '.')
        name = fmt::format("{}{}{}", gguf ? kBlocks : kLayers, id.layer, pattern);
      fill_in(name, "{E}", id.expert);
    }
  };
  for (const std::span<const Respelling> table :
       {family.respellings, family.inherited_respellings}) {
    for (const Respelling& row : table) {
      if (row.tensor == id.name) append(gguf ? row.gguf : row.safetensors);
    }
  }
  append(gguf ? id.name.gguf : id.name.safetensors);
  return names;
}

Weights::Weights(const checkpoint::Checkpoint& checkpoint, const Config& config,
                 const Family& family)
    : checkpoint_(checkpoint),
      family_(family),
      notes_(config.notes()),
      storage_(checkpoint, config) {
  const auto has_prefix = [&](const std::string& prefix) {
    const auto next = checkpoint.tensors.lower_bound(prefix);
    return next != checkpoint.tensors.end() && next->first.starts_with(prefix);
  };
  for (const char* list : kLayerLists) {
    for (const std::string root : kOtherRoots) {
      if (has_prefix(layers_) || !has_prefix(root + list)) continue;
      root_ = root;
      layers_ = root + list;
    }
  }
}

bool Weights::pairs_channels() const {
  return checkpoint_.format == Format::kGguf && family_.gguf_pairs_channels;
}

bool Weights::find_draft_head(std::uint32_t layer) {
  if (!family_.takes_draft_head || (notes_ != nullptr && !family_.converts_draft_head))
    return false;
  if (!family_.draft_layer.empty()) first_renamed_layer_ = layer;
  return has({kDraftJoin, layer});
}

std::string Weights::name_of(TensorId id) const {
  std::vector<std::string> names;
  for (std::string& name : spellings(family_, id, checkpoint_.format)) {
    if (id.layer < first_renamed_layer_ || !name.starts_with(kLayers)) {
      names.push_back(std::move(name));
      continue;
    }
    for (const std::string_view prefix : alternatives(family_.draft_layer)) {
      names.push_back(std::string(prefix) + name.substr(name.find('.', kLayers.size()) + 1));
      fill_in(names.back(), "{L}", id.layer - first_renamed_layer_);
    }
  }
  for (std::string& name : names) {
    if (name.starts_with(kLayers)) {
      name.replace(0, kLayers.size(), layers_);
    } else if (name.starts_with(kRoot)) {
      name.replace(0, kRoot.size(), root_);
    }
    if (storage_.find(name) != nullptr) return name;
  }
  return names.empty() ? std::string() : names.front();
}

StoredMatrix Weights::take(TensorId id, const Shape& shape) {
  if (notes_ != nullptr) {
    for (const std::string& name : spellings(family_, id, Format::kGguf))
      notes_->shapes[name] = shape;
  }
  return storage_.take(name_of(id), shape, taken_);
}

std::uint64_t Weights::outer_extent(TensorId id) const {
  const TensorEntry& entry = require(id);
  if (entry.second.shape.empty()) refuse(checkpoint_, entry, "has the shape of a single number");
  if (entry.second.shape.front() == 0) refuse(checkpoint_, entry, "has no rows");
  return entry.second.shape.front();
}

StoredMatrix Weights::take_columns(TensorId id, std::uint64_t count, std::uint32_t rows,
                                   std::uint32_t columns) {
  StoredMatrix matrix = take(id, {count, columns, rows});
  if (kernels::info(matrix.type).block_columns > 1 || matrix.scales.bytes > 0) {
    refuse(checkpoint_, require(id), "must have type F32, F16 or BF16");
  }
  std::swap(matrix.rows, matrix.columns);
  matrix.layout = kernels::Layout::kColumns;
  return matrix;
}

std::vector<float> Weights::read_floats(TensorId id, std::uint32_t width, float least,
                                        std::uint32_t rows) {
  const StoredMatrix stored = take(id, rows == 1 ? Shape{width} : Shape{rows, width});
  if (stored.scales.bytes > 0) refuse(checkpoint_, require(id), "must have type F32, F16 or BF16");
  std::vector<float> values(std::size_t{rows} * width);
  const std::string bytes = read_setting(id, stored.range);
  for (std::size_t row = 0; row < rows; ++row) {
    kernels::decode_row(stored.view(std::as_bytes(std::span(bytes)).data(), nullptr), row,
                        std::span(values).subspan(row * width, width));
  }
  for (const float value : values) {
    if (!std::isfinite(value) || value < least) {
      refuse(checkpoint_, require(id),
             fmt::format("holds {}, but its values must be {} or more", value, least));
    }
  }
  if (notes_ != nullptr) notes_->held.push_back({id, values});
  return values;
}

std::vector<std::uint64_t> Weights::read_integers(TensorId id, std::uint64_t count,
                                                  std::uint64_t least, std::uint64_t most) {
  const TensorEntry& entry = require(id);
  const std::string& type = entry.second.type_name;
  const std::size_t each = type == "I64" ? 8 : 4;
  const std::uint64_t held = std::reduce(entry.second.shape.begin(), entry.second.shape.end(),
                                         std::uint64_t{1}, std::multiplies());
  if ((type != "I64" && type != "I32") || held != count || entry.second.range.bytes != count * each)
    refuse(checkpoint_, entry, fmt::format("must hold {} numbers of type I64 or I32", count));
  taken_.insert(&entry);
  const std::string bytes = read_setting(id, entry.second.range);
  std::vector<std::uint64_t> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(&values[i], &bytes[i * each], each);
    if (values[i] < least || values[i] > most)
      refuse(checkpoint_, entry, fmt::format("may hold only numbers from {} to {}", least, most));
  }
  if (notes_ != nullptr && most <= INT32_MAX)
    notes_->held.push_back({id, std::vector<std::int32_t>(values.begin(), values.end())});
  return values;
}

std::string Weights::read_setting(TensorId id, const checkpoint::FileRange& range) {
  std::string bytes = read_range(checkpoint_, range);
  settings_[{id.layer, name_of(id)}] = base::Hash().add(bytes).value();
  return bytes;
}

std::uint64_t Weights::settings_hash(std::size_t layers) const {
  base::Hash hash;
  for (const auto& [place, value] : settings_) {
    if (place.first < layers) hash.add(value);
  }
  return hash.value();
}

void Weights::refuse_tensor(TensorId id, std::string_view why) const {
  refuse(checkpoint_, require(id), why);
}

std::string Weights::check_all_taken(std::uint32_t layers, std::uint32_t draft_layers) const {
  const std::string in_layer = checkpoint_.format == Format::kGguf ? std::string(kBlocks) : layers_;
  std::map<std::string_view, std::size_t> skipped;
  for (const TensorEntry& entry : checkpoint_.tensors) {
    const std::string& name = entry.first;
    // Old checkpoints saved RoPE's frequencies, which follow from the settings.
    if (taken_.contains(&entry) || name.ends_with(".rotary_emb.inv_freq")) continue;
    if (is_draft_file(checkpoint_.files[entry.second.range.file])) {
      ++skipped[kDraft];
      continue;
    }
    for (const auto& [start, part] : kUnusedParts) {
      if (name.starts_with(start)) ++skipped[part];
    }
    if (!name.starts_with(in_layer)) continue;
    const std::uint64_t layer = std::strtoull(name.c_str() + in_layer.size(), nullptr, 10);
    if (layer < layers || layer >= layers + draft_layers) {
      refuse(checkpoint_, entry,
             "is not supported: the model that the settings describe has no place for it");
    }
    ++skipped[kDraft];
  }
  if (family_.uses_vision) skipped.erase(kTower);
  if (family_.uses_audio) skipped.erase(kAudio);
  std::string words;
  for (const auto& [part, count] : skipped) {
    words += fmt::format("{}{} ({} tensors)", words.empty() ? "" : " and ", part, count);
  }
  if (checkpoint_.format != Format::kGguf &&
      std::ranges::none_of(checkpoint_.files, is_draft_file) &&
      checkpoint::is_present(checkpoint_.path / kDraftFile, checkpoint_.sources.held))
    words += fmt::format("{}{} ({})", words.empty() ? "" : " and ", kDraft, kDraftFile);
  return words;
}

}  // namespace larder::families
