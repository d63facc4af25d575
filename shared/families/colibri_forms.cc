// The int4 and int8 of colibri's containers. Most name no format, so sizes must tell.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "shared/base/units.h"
#include "shared/checkpoint/colibri.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/storage_forms.h"

namespace larder::families {
namespace {

using kernels::Layout;
using kernels::WeightType;

constexpr std::string_view kMerged = "merged_weight";
constexpr std::string_view kMergedSettings = "qwen36_meta.json";
constexpr std::array<std::string_view, 3> kParts{"gate_proj.weight", "up_proj.weight",
                                                 "down_proj.weight"};
// Those that colibri can find again from the number of scales.
constexpr std::array<std::uint32_t, 8> kGroupSizes{16, 32, 48, 64, 96, 128, 192, 256};

std::size_t part_of(std::string_view name) {
  return std::ranges::find_if(kParts, [&](auto part) { return name.ends_with(part); }) -
         kParts.begin();
}

// Returns how many there are.
std::uint64_t claim_scales(const Taking& taking, const TensorEntry& scales) {
  if (scales.second.type != WeightType::kF32) taking.refuse(scales, "must have type F32");
  taking.taken.insert({&taking.numbers, &scales});
  return scales.second.range.bytes / sizeof(float);
}

kernels::ScaleGrid grid_of(const Taking& taking, std::uint32_t group_columns) {
  taking.require_groups(32);
  if (group_columns % 32 != 0) {
    taking.refuse(taking.numbers, fmt::format("has a scale for each {} columns, but only multiples "
                                              "of 32 are supported",
                                              group_columns));
  }
  return {.block_columns = group_columns == 0 ? taking.columns() : group_columns};
}

// Zero for a scale a row. Groups that fill a row exactly are what colibri itself would read.
std::uint32_t infer_group(const Taking& taking, const TensorEntry& scales, std::uint64_t count) {
  const std::uint64_t rows = taking.count() * taking.rows();
  if (count == rows) return 0;
  const auto fits = [&](std::uint32_t size) {
    return size > 0 && count == rows * base::divide_up(taking.columns(), size);
  };
  if (fits(taking.quantization.recorded_group)) return taking.quantization.recorded_group;
  std::vector<std::uint32_t> fitting;
  for (const std::uint32_t size : kGroupSizes) {
    if (!fits(size)) continue;
    if (taking.columns() % size == 0 && size % 32 == 0) return size;
    fitting.push_back(size);
  }
  if (fitting.size() == 1) return fitting.front();
  taking.refuse(
      scales, fitting.empty()
                  ? fmt::format("has {} scales, which fit no groups in {} rows of {}", count, rows,
                                taking.columns())
                  : fmt::format("has scales for groups of {} columns, which cannot be told apart",
                                fmt::join(fitting, " or ")));
}

StoredMatrix take_with_scales(const Taking& taking, const TensorEntry& scales) {
  const checkpoint::Tensor& tensor = taking.numbers.second;
  const std::string& stamp = tensor.type_name;
  const std::uint64_t rows = taking.count() * taking.rows();
  const std::uint64_t weights = rows * taking.columns();
  const std::uint64_t scale_count = claim_scales(taking, scales);
  StoredMatrix matrix{.range = tensor.range, .scales = scales.second.range};
  // FP8 has the same size. Where it has as many scales too, its writer stamps it.
  if (tensor.range.bytes == weights && scale_count == rows &&
      (stamp == "U8" || stamp == "I8" || stamp == "int8-row")) {
    matrix.type = WeightType::kInt8;
    matrix.grid = grid_of(taking, 0);
    return matrix;
  }
  const bool wide = stamp == checkpoint::kWideNibbles;
  if (2 * tensor.range.bytes != weights ||
      !(wide || stamp == "U8" || stamp == "int4-row" || stamp == "int4-grouped")) {
    taking.refuse(taking.numbers,
                  fmt::format("has type {:.40}, {} bytes and {} scales for {} rows of {}; of "
                              "colibri's formats only int4, and int8 by row, are supported",
                              stamp, tensor.range.bytes, scale_count, rows, taking.columns()));
  }
  if (wide) taking.require_groups(64);
  matrix.type = WeightType::kInt4;
  matrix.layout = wide ? Layout::kSplitWide : Layout::kSplit;
  matrix.grid = grid_of(taking, infer_group(taking, scales, scale_count));
  return matrix;
}

// Gate, up and down lie one after another, as do their scales.
StoredMatrix take_merged(const Taking& taking, const TensorEntry& scales) {
  const checkpoint::Tensor& tensor = taking.numbers.second;
  const std::size_t part = part_of(taking.name);
  const std::uint64_t each = std::uint64_t{taking.rows()} * taking.columns();
  const std::uint64_t halves = 2 * tensor.range.bytes;
  const bool all_int8 = halves == 6 * each && tensor.type_name == "I8";
  const bool mixed = halves == 4 * each;
  if (!all_int8 && (tensor.type_name != "U8" || (halves != 3 * each && !mixed))) {
    taking.refuse(taking.numbers,
                  fmt::format("has {} bytes of type {:.40}, which is neither int4 nor int8 for "
                              "three matrices of {} weights",
                              tensor.range.bytes, tensor.type_name, each));
  }
  if (!all_int8 && !taking.quantization.merged) {
    taking.refuse(taking.numbers,
                  fmt::format("is int4, whose packing cannot be told without {}", kMergedSettings));
  }
  const Quantization::Groups groups = taking.quantization.merged.value_or(Quantization::Groups{});
  StoredMatrix matrix{.range = tensor.range, .scales = scales.second.range};
  std::uint64_t scale_bytes = 0;
  for (std::size_t i = 0; i < kParts.size(); ++i) {
    const bool turned = (i == kDown) != (part == kDown);
    const std::uint32_t columns = turned ? taking.rows() : taking.columns();
    const bool int8_down = mixed && i == kDown;
    const std::uint32_t group = int8_down ? groups.int8_down_columns : groups.columns;
    if (i == part) {
      matrix.type = all_int8 || int8_down ? WeightType::kInt8 : WeightType::kInt4;
      matrix.layout = all_int8 || int8_down ? Layout::kRows : Layout::kSplitSigned;
      matrix.grid = grid_of(taking, group);
      matrix.range.offset += i * (all_int8 ? each : each / 2);
      matrix.scales.offset += scale_bytes;
    }
    scale_bytes +=
        each / columns * (group == 0 ? 1 : base::divide_up(columns, group)) * sizeof(float);
  }
  if (const std::uint64_t count = claim_scales(taking, scales);
      count * sizeof(float) != scale_bytes) {
    taking.refuse(
        scales,
        fmt::format("has {} scales, but needs {} with {} {}", count, scale_bytes / sizeof(float),
                    taking.quantization.merged ? "the groups in" : "no", kMergedSettings));
  }
  return matrix;
}

std::optional<base::Json> read_if_present(const checkpoint::Checkpoint& model,
                                          std::string_view name) {
  if (!checkpoint::is_present(model.path / name, model.sources.held)) return std::nullopt;
  return checkpoint::read_json_object(model.path / name, model.sources.held);
}

}  // namespace

void read_container(const checkpoint::Checkpoint& checkpoint, Quantization& into) {
  into.is_container = std::ranges::any_of(
      checkpoint.tensors, [](const TensorEntry& entry) { return entry.first.ends_with(".qs"); });
  if (!into.is_container) return;
  if (const auto settings = read_if_present(checkpoint, kMergedSettings)) {
    const checkpoint::Keys keys(*settings, checkpoint.path / kMergedSettings);
    into.merged = {keys.count("expert_gs").value_or(0), keys.count("expert_down_gs").value_or(0)};
  }
  // GLM's converter leaves one of these, so that it can resume.
  for (const char* name : {".out-params.json", ".out-progress.json"}) {
    const auto record = read_if_present(checkpoint, name);
    if (!record) continue;
    const checkpoint::Keys keys(*record, checkpoint.path / name);
    into.recorded_group = keys.object("params").value_or(keys).count("group_size").value_or(0);
  }
}

std::string merged_name(std::string_view name) {
  const std::size_t part = part_of(name);
  if (part == kParts.size()) return {};
  return std::string(name.substr(0, name.size() - kParts[part].size())).append(kMerged);
}

std::string container_scales_name(const std::string& numbers) {
  if (!numbers.ends_with(kMerged)) return numbers + ".qs";
  return numbers.substr(0, numbers.size() - kMerged.size()) + "qs";
}

std::optional<StoredMatrix> take_container_form(const Taking& taking) {
  if (!taking.quantization.is_container || taking.numbers.second.type) return std::nullopt;
  const TensorEntry& scales = taking.require(container_scales_name(taking.numbers.first));
  return taking.numbers.first.ends_with(kMerged) ? take_merged(taking, scales)
                                                 : take_with_scales(taking, scales);
}

}  // namespace larder::families
