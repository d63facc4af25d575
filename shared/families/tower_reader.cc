#include "shared/families/tower_reader.h"

#include <cmath>
#include <numeric>

#include "kernels/reference/decode.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/rope.h"

namespace larder::families {
namespace {

constexpr Key kFrames{"temporal_patch_size", "", 4};

base::Json read_document(const checkpoint::Checkpoint& source, const char* name) {
  const std::filesystem::path path = source.path / name;
  return source.format != checkpoint::Format::kGguf &&
                 checkpoint::is_present(path, source.sources.held)
             ? checkpoint::read_json_object(path, source.sources.held)
             : base::Json::object();
}

std::array<float, 3> read_channels(const checkpoint::Keys& keys, std::string_view key,
                                   std::array<float, 3> channels) {
  if (!keys.has(key)) return channels;
  const std::vector<std::string> words = keys.words(key);
  for (std::size_t i = 0; i < channels.size(); ++i) {
    const base::Json number = base::Json::parse(i < words.size() ? words[i] : "", nullptr, false);
    if (words.size() != channels.size() || !number.is_number())
      keys.refuse(key, "must have a number each for red, green and blue");
    channels.at(i) = number.get<float>();
  }
  return channels;
}

bool holds_prefix(const checkpoint::Checkpoint& source, std::string_view prefix) {
  const auto next = source.tensors.lower_bound(prefix);
  return next != source.tensors.end() && next->first.starts_with(prefix);
}

void note_frames(const TowerReader& reader, const TensorName& name, std::uint32_t width) {
  if (reader.tower.patching.frames != 2)
    reader.vision().refuse(kFrames.json, "GGUF has a form only for 2");
  const TowerTensorNote both = *reader.in_gguf(name);
  const std::uint32_t side = reader.tower.patching.side, area = side * side;
  for (const std::uint32_t frame : {0, 1}) {
    TowerTensorNote& note = *reader.in_gguf(name, frame == 0 ? ".weight" : ".weight.1");
    note = {both.stored, {width, 3, side, side}};
    for (std::uint32_t i = 0; i < 3 * area; ++i)
      note.columns.push_back((i / area * 2 + frame) * area + i % area);
  }
}

}  // namespace

TowerReader::TowerReader(const checkpoint::Checkpoint& model, const checkpoint::Checkpoint& source,
                         const base::LoadOptions& options, const TowerNames& names)
    : model_(model),
      source_(source),
      options_(options),
      names_(is_gguf() ? TowerNames{"", "v.blk."} : names),
      processors_(read_document(source, "processor_config.json")),
      processor_document_(read_document(source, "preprocessor_config.json")),
      config_(*source.metadata, metadata_path(source), is_gguf() ? "clip." : ""),
      vision_(is_gguf() ? checkpoint::Keys(*source.metadata, config_.source(), "clip.vision.")
                        : config_.object("vision_config")
                              .value_or(checkpoint::Keys(empty_, config_.source()))),
      // transformers prefers the copy within processor_config.json.
      processor_(is_gguf()
                     ? vision_
                     : processors()
                           .object("image_processor")
                           .value_or(checkpoint::Keys(processor_document_,
                                                      source.path / "preprocessor_config.json"))),
      storage_(source, Config(source)) {
  tower.files = source.files;
}

checkpoint::Keys TowerReader::processors() const {
  return {processors_, source_.path / "processor_config.json"};
}

bool TowerReader::has_tower() const {
  return is_gguf() || std::ranges::any_of(alternatives(names_.roots), [this](auto root) {
           return holds_prefix(source_, root);
         });
}

std::uint32_t TowerReader::hidden() const {
  const Config text(model_);
  return text.keys().required(text.spell(key::kHidden), text.count(key::kHidden));
}

std::uint32_t TowerReader::count(const Key& key, std::uint32_t class_default) const {
  const std::string_view name = is_gguf()                     ? key.gguf
                                : vision_.has(key.json_alias) ? key.json_alias
                                                              : key.json;
  const std::uint32_t value = vision_.count(name, 1, key.most).value_or(class_default);
  if (!key.gguf.empty()) in_gguf(fmt::format("vision.{}", key.gguf), value);
  return value;
}

std::uint32_t TowerReader::extent(const Key& key, std::uint32_t class_default,
                                  const TensorName& name, std::size_t place,
                                  std::string_view suffix) const {
  if (!is_gguf()) return count(key, class_default);
  const TensorEntry& entry = storage_.require(name_of(name, suffix));
  const Shape& shape = entry.second.shape;
  if (place >= shape.size() || shape[place] == 0 || shape[place] > key.most)
    refuse(source_, entry, fmt::format("must have a {} from 1 to {}", key.json, key.most));
  return shape[place];
}

std::uint32_t TowerReader::token(const Key& key, std::uint32_t usual) const {
  const Config text(model_);
  const checkpoint::Keys whole(*model_.metadata, text.keys().source());
  const std::uint32_t id =
      text.count_from_zero(key).value_or(whole.count(key.json).value_or(usual));
  if (notes != nullptr && !key.gguf.empty()) notes->of_model[std::string(key.gguf)] = id;
  return id;
}

void TowerReader::in_gguf(std::string_view key, GgufValue value) const {
  if (notes != nullptr) notes->settings[std::string(key)] = std::move(value);
}

TowerTensorNote* TowerReader::in_gguf(const TensorName& name, std::string_view suffix) const {
  if (notes == nullptr) return nullptr;
  if (name.gguf.empty()) base::fail("GGUF has no place for the tensor {}", name_of(name, suffix));
  const std::string_view stem = alternatives(name.gguf).front();
  const std::string owner = stem.starts_with('.') ? fmt::format("v.blk.{}", layer) : "";
  return &notes->tensors[fmt::format("{}{}{}", owner, stem, suffix)];
}

void TowerReader::require_text(std::string_view key, std::string_view only) const {
  if (vision_.text(key).value_or(std::string(only)) != only)
    vision_.refuse(key, fmt::format("only {} is supported", only));
}

void TowerReader::put_channels_first_in_gguf(const TensorName& name,
                                             std::string_view suffix) const {
  TowerTensorNote* note = in_gguf(name, suffix);
  if (note == nullptr) return;
  const std::uint32_t area = note->stored.columns / 3;
  for (std::uint32_t i = 0; i < 3 * area; ++i) note->columns.push_back(i % area * 3 + i / area);
}

kernels::Gating TowerReader::activation(std::string_view key,
                                        std::string_view class_default) const {
  // GGUF's flags do not tell the two GELUs apart.
  std::string_view usual = class_default;
  if (config_.flag("use_silu") == true) usual = "silu";
  if (config_.flag("use_gelu") == true && usual == "silu") usual = "gelu_pytorch_tanh";
  const std::string name = vision_.text(key).value_or(std::string(usual));
  in_gguf(name == "silu" ? "use_silu" : "use_gelu", true);
  if (name != class_default) in_gguf(fmt::format("vision.{}", key), name);
  if (name == "gelu_pytorch_tanh") return kernels::Gating::kGeluTanh;
  if (name == "gelu") return kernels::Gating::kGeluErf;
  if (name == "silu") return kernels::Gating::kSilu;
  vision_.refuse(key, "only gelu, gelu_pytorch_tanh and silu are supported");
}

float TowerReader::epsilon(std::string_view key, float class_default) const {
  const auto epsilon =
      static_cast<float>(vision_.number(is_gguf() ? "attention.layer_norm_epsilon" : key, 0, 1)
                             .value_or(class_default));
  in_gguf("vision.attention.layer_norm_epsilon", epsilon);
  return epsilon;
}

double TowerReader::rope_theta(double class_default) const {
  const double theta = vision_.object("rope_parameters")
                           .value_or(vision_)
                           .number("rope_theta", 1, 1e12)
                           .value_or(class_default);
  if (theta != class_default) in_gguf("vision.rope_theta", static_cast<float>(theta));
  return theta;
}

// The numbers are Pillow's.
media::Filter TowerReader::filter(media::Filter class_default) const {
  constexpr std::array kFilters{media::Filter::kLanczos, media::Filter::kBilinear,
                                media::Filter::kBicubic};
  const std::optional<std::uint32_t> number = processor_.count("resample", 1, kFilters.size());
  if (number && kFilters.at(*number - 1) != class_default) in_gguf("vision.resample", *number);
  return number ? kFilters.at(*number - 1) : class_default;
}

Patching TowerReader::patching(std::uint32_t side, const std::array<float, 3>& default_mean,
                               const std::array<float, 3>& default_deviation) const {
  for (const char* step : {"do_resize", "do_rescale"}) {
    if (processor_.flag(step) == false) processor_.refuse(step, "that is not supported");
  }
  if (const auto factor = processor_.number("rescale_factor", 0, 1);
      factor && std::abs(*factor * 255 - 1) > 1e-6)
    processor_.refuse("rescale_factor", "only 1/255 is supported");
  const checkpoint::Keys keys = processor_.object("media_proc_cfg").value_or(processor_);  // Kimi's
  Patching patching{.side = side};
  if (processor_.flag("do_normalize") != false) {
    patching.mean = read_channels(keys, "image_mean", default_mean);
    patching.deviation = read_channels(keys, "image_std", default_deviation);
  }
  const auto &mean = patching.mean, &deviation = patching.deviation;
  if (std::ranges::min(deviation) <= 0) keys.refuse("image_std", "must be above zero");
  in_gguf("vision.image_mean", std::vector(mean.begin(), mean.end()));
  in_gguf("vision.image_std", std::vector(deviation.begin(), deviation.end()));
  return patching;
}

// The spelling that the checkpoint has, or else the first.
std::string TowerReader::name_of(const TensorName& name, std::string_view suffix) const {
  std::vector<std::string_view> roots = alternatives(names_.roots);
  roots.emplace_back();
  std::string first;
  for (const std::string_view stem : alternatives(is_gguf() ? name.gguf : name.safetensors)) {
    for (const std::string_view root : roots) {
      std::string whole = stem.starts_with('.')
                              ? fmt::format("{}{}{}{}{}", root, names_.layers, layer, stem, suffix)
                              : fmt::format("{}{}{}", root, stem, suffix);
      if (storage_.find(whole) != nullptr) return whole;
      if (first.empty()) first = std::move(whole);
    }
  }
  return first;
}

bool TowerReader::has(const TensorName& name, std::string_view suffix) const {
  return storage_.find(name_of(name, suffix)) != nullptr;
}

const Shape& TowerReader::shape_of(const TensorName& name) const {
  return storage_.require(name_of(name, ".weight")).second.shape;
}

StoredMatrix TowerReader::take(const TensorName& name, const Shape& shape,
                               std::string_view suffix) {
  StoredMatrix stored = storage_.take(name_of(name, suffix), shape, taken_);
  if (TowerTensorNote* note = in_gguf(name, suffix)) {
    *note = {stored, shape};
    if (shape.size() > 2) {
      const std::uint64_t count = std::reduce(shape.begin(), shape.end(), 1UL, std::multiplies());
      note->stored.range.bytes *= count / stored.rows / stored.columns;
      note->stored.rows = shape.front();
      note->stored.columns = count / shape.front();
    }
  }
  return stored;
}

std::vector<float> TowerReader::read_floats(const TensorName& name, std::uint32_t count,
                                            std::string_view suffix) {
  const StoredMatrix stored = take(name, {count}, suffix);
  if (stored.scales.bytes > 0)
    refuse(source_, storage_.require(name_of(name, suffix)), "must have type F32, F16 or BF16");
  const std::string bytes = read_range(source_, stored.range);
  std::vector<float> values(count);
  kernels::decode_row(stored.view(std::as_bytes(std::span(bytes)).data(), nullptr), 0, values);
  return values;
}

std::vector<float> TowerReader::read_model_floats(const TensorName& name,
                                                  std::uint32_t count) const {
  std::vector<float> values =
      TowerReader(model_, model_, options_, {}).read_floats(name, count, "");
  if (notes != nullptr) notes->vectors_of_model[std::string(name.gguf)] = values;
  return values;
}

WeightId TowerReader::add(const StoredMatrix& stored, DenseUse use) {
  tower.weights.push_back(
      {.stored = stored,
       .type = use == DenseUse::kNumbers ? kernels::WeightType::kF32 : stored.type,
       .use = use});
  return tower.weights.size() - 1;
}

WeightId TowerReader::numbers(const TensorName& name, std::uint32_t count,
                              std::string_view suffix) {
  return add(take(name, {count}, suffix), DenseUse::kNumbers);
}

WeightId TowerReader::table(const TensorName& name, const Shape& shape, std::string_view suffix) {
  StoredMatrix stored = take(name, shape, suffix);
  const std::uint64_t matrices =
      std::reduce(shape.begin(), shape.end() - 2, std::uint64_t{1}, std::multiplies());
  if (matrices > 1 && stored.scales.bytes > 0)
    refuse(source_, storage_.require(name_of(name, suffix)), "must not have scales of its own");
  stored.rows *= matrices;
  stored.range.bytes *= matrices;
  return add(stored, DenseUse::kChoice);
}

WeightId TowerReader::matrix(const TensorName& name, const Shape& shape, std::string_view suffix) {
  const WeightId id = table(name, shape, suffix);
  DenseWeight& weight = tower.weights[id];
  if (shape.size() > 2 && kernels::info(weight.type).block_columns > 1)
    refuse(source_, storage_.require(name_of(name, suffix)), "must have type F32, F16 or BF16");
  weight.stored.columns *= weight.stored.rows / shape.front();
  weight.stored.rows = shape.front();
  weight.use = DenseUse::kProduct;
  if (TowerTensorNote* note = in_gguf(name, suffix)) note->is_matrix = true;
  return id;
}

Projection TowerReader::projection(const TensorName& name, const Shape& shape) {
  Projection projection{{matrix(name, shape)}};
  if (has(name, ".bias")) projection.linear.bias = numbers(name, shape.front(), ".bias");
  return projection;
}

// A GGUF has a matrix for each of the two frames.
Projection TowerReader::frame_patches(const TensorName& name, std::uint32_t width) {
  const std::uint32_t side = tower.patching.side;
  if (!is_gguf()) {
    tower.patching.frames = count(kFrames, 2);
    const Projection both = projection(name, {width, 3, tower.patching.frames, side, side});
    if (notes != nullptr) note_frames(*this, name, width);
    return both;
  }
  Projection first = projection(name, {width, 3, side, side});
  first.twin = matrix(name, {width, 3, side, side}, ".weight.1");
  return first;
}

Projection TowerReader::flat_patches(const TensorName& name, std::uint32_t width) {
  const std::uint64_t side = tower.patching.side;
  const Shape convolution{width, 3, side, side};
  const Projection patches =
      projection(name, is_gguf() ? convolution : Shape{width, 3 * side * side});
  if (TowerTensorNote* note = in_gguf(name)) note->shape = convolution;
  if (tower.patching.channels_last) put_channels_first_in_gguf(name);
  return patches;
}

Norm TowerReader::norm(const TensorName& name, std::uint32_t width, float epsilon) {
  Norm norm{.weight = numbers(name, width), .epsilon = epsilon};
  if (has(name, ".bias")) norm.bias = numbers(name, width, ".bias");
  return norm;
}

std::array<Projection, 3> TowerReader::split(const TensorName& name, const BlockShape& shape) {
  const std::uint32_t queries = shape.heads * shape.head_width;
  const std::uint32_t keys = shape.kv_heads * shape.head_width, all = queries + 2 * keys;
  const StoredMatrix whole = take(name, {all, shape.width});
  if (TowerTensorNote* note = in_gguf(name)) note->is_matrix = true;
  std::optional<StoredMatrix> biases;
  if (has(name, ".bias")) {
    biases = take(name, {all}, ".bias");
    if (biases->scales.bytes > 0 || kernels::info(biases->type).block_columns > 1)
      refuse(source_, storage_.require(name_of(name, ".bias")), "must have type F32, F16 or BF16");
  }
  const auto part = [&](std::uint32_t first, std::uint32_t rows) {
    Projection own{{add(whole.slice_rows(first, rows), DenseUse::kProduct)}};
    if (!biases) return own;
    StoredMatrix some = *biases;
    const std::uint64_t each = some.range.bytes / all;
    some.columns = rows;
    some.range = {some.range.file, some.range.offset + first * each, rows * each};
    own.linear.bias = add(some, DenseUse::kNumbers);
    return own;
  };
  return {part(0, queries), part(queries, keys), part(queries + keys, keys)};
}

TowerNetwork TowerReader::network(const BlockNames& names, const BlockShape& shape) {
  const std::uint32_t rows = shape.network_width;
  TowerNetwork network{.down = projection(names.down, {shape.width, rows}), .gating = shape.gating};
  if (!is_gguf() && names.up.safetensors == names.gate.safetensors) {
    const StoredMatrix both = take(names.gate, {std::uint64_t{2} * rows, shape.width});
    network.gate = {{add(both.slice_rows(0, rows), DenseUse::kProduct)}};
    network.up = {{add(both.slice_rows(rows, rows), DenseUse::kProduct)}};
    for (std::uint32_t first = 0; const TensorName& half : {names.gate, names.up}) {
      if (TowerTensorNote* note = in_gguf(half))
        *note = {.stored = both.slice_rows(first, rows),
                 .shape = {rows, shape.width},
                 .is_matrix = true};
      first += rows;
    }
    return network;
  }
  network.gate = projection(names.gate, {rows, shape.width});
  if (names.up != TensorName()) network.up = projection(names.up, {rows, shape.width});
  return network;
}

VisionBlock TowerReader::block(const BlockNames& names, const BlockShape& shape) {
  if (shape.head_width == 0 || shape.heads % shape.kv_heads != 0)
    base::fail("{}: the tower's heads do not fit its width", vision_.source());
  in_gguf("vision.attention.layer_norm_epsilon", shape.epsilon);
  const std::uint32_t queries = shape.heads * shape.head_width;
  const std::uint32_t keys = shape.kv_heads * shape.head_width;
  const auto [query, key, value] = has(names.fused)
                                       ? split(names.fused, shape)
                                       : std::array{projection(names.query, {queries, shape.width}),
                                                    projection(names.key, {keys, shape.width}),
                                                    projection(names.value, {keys, shape.width})};
  return {.attention_norm = norm(names.attention_norm, shape.width, shape.epsilon),
          .query = query,
          .key = key,
          .value = value,
          .output = projection(names.output, {shape.width, queries}),
          .heads = shape.heads,
          .kv_heads = shape.kv_heads,
          .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(shape.head_width))),
          .network_norm = norm(names.network_norm, shape.width, shape.epsilon),
          .network = network(names, shape)};
}

Tower TowerReader::finish() {
  std::vector<std::string_view> roots = alternatives(names_.roots);
  if (roots.empty()) roots.emplace_back();
  for (const std::string_view root : roots) {
    const std::string prefix = fmt::format("{}{}", root, names_.layers);
    for (auto entry = source_.tensors.lower_bound(prefix);
         entry != source_.tensors.end() && entry->first.starts_with(prefix); ++entry) {
      if (!taken_.contains(&*entry))
        refuse(source_, *entry, "is not supported: the tower has no place for it");
    }
  }
  return std::exchange(tower, {.files = source_.files});
}

Rope axial_rope(std::uint32_t head_width, double theta) {
  if (head_width == 0 || head_width % 4 != 0)
    base::fail("the tower's heads are {} wide, and its RoPE needs a multiple of 4", head_width);
  const Rope half = make_rope({.width = head_width / 2, .theta = theta});
  Rope rope;
  for (const std::uint8_t axis : {1, 2}) {
    rope.frequencies.insert(rope.frequencies.end(), half.frequencies.begin(),
                            half.frequencies.end());
    rope.axes.resize(rope.frequencies.size(), axis);
  }
  return rope;
}

}  // namespace larder::families
