#include "shared/mirror/copies.h"

#include <algorithm>

#include "shared/base/units.h"
#include "shared/checkpoint/file_names.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/identity.h"
#include "shared/mirror/partial.h"

namespace larder::mirror {
namespace {

namespace fs = std::filesystem;
using checkpoint::InputFile;

constexpr std::uint64_t kSampleBytes = 16 * base::kKiB;
constexpr std::uint64_t kSamples = 1024;  // over the whole model
constexpr std::uint64_t kBytesAtOnce = 4 * base::kMiB;

void compare(const Copy& copy, const checkpoint::File& original, const Extents& wanted,
             const std::function<void(std::uint64_t)>& on_bytes) {
  const InputFile one(copy.file), other(original);
  if (other.bytes() != original.bytes || other.file().modified_ns != original.modified_ns)
    other.fail("it has changed since it was opened");
  std::vector<checkpoint::FileRange> ranges;
  std::vector<std::string> theirs;
  std::uint64_t bytes = 0;
  const auto compare_ranges = [&] {
    theirs.resize(ranges.size());
    other.read_each(ranges, [&](std::size_t i, std::string_view read) { theirs[i] = read; });
    one.read_each(ranges, [&](std::size_t i, std::string_view ours) {
      if (ours == theirs[i]) return;
      base::fail<Differs>(
          "{}: it differs from {}, at byte {}; copy it again", copy.file.path.string(),
          original.path.string(),
          ranges[i].offset + (std::ranges::mismatch(ours, theirs[i]).in1 - ours.begin()));
    });
    on_bytes(std::exchange(bytes, 0));
    ranges.clear();
    theirs.clear();
  };
  for (const Extent& extent : wanted.list()) {
    for (std::uint64_t at = extent.begin; at < extent.end; at += base::kMiB) {
      ranges.push_back({copy.of, at, std::min(base::kMiB, extent.end - at)});
      bytes += ranges.back().bytes;
      if (bytes >= kBytesAtOnce) compare_ranges();
    }
  }
  compare_ranges();
}

Extents streamed_in(const families::LoadPlan& plan, std::uint32_t file) {
  Extents streamed;
  const auto add = [&](const std::vector<families::StoredMatrix>& matrices) {
    for (const families::StoredMatrix& matrix : matrices) {
      for (const checkpoint::FileRange& range : {matrix.range, matrix.scales}) {
        if (range.file == file) streamed.add({range.offset, range.offset + range.bytes});
      }
    }
  };
  for (const families::ExpertLayer& layer : plan.layers) {
    for (const families::Expert& expert : layer.experts) add(expert.parts);
  }
  for (const families::RowTable& table : plan.tables) add(table.shards);
  return streamed;
}

Extents choose_samples(const Copy& copy, const families::Model& model) {
  const families::LoadPlan& plan = model.plan;
  std::uint64_t all_bytes = 0;
  for (const checkpoint::File& file : plan.files) all_bytes += file.bytes;
  const std::uint64_t stride = std::max(kSampleBytes, all_bytes / kSamples);
  Extents samples;
  std::uint64_t skip = 0;
  for (const Extent& extent : copy.extents.list()) {
    std::uint64_t at = extent.begin + skip;
    for (; at < extent.end; at += stride)
      samples.add({at, std::min(at + kSampleBytes, extent.end)});
    skip = at - extent.end;
  }
  // A download that was given its full size at the start has its end last.
  const auto add_end = [&](std::uint64_t end) {
    const Extent sample{end - std::min(end, kSampleBytes), end};
    if (copy.extents.holds(sample)) samples.add(sample);
  };
  add_end(copy.file.bytes);
  for (const families::DenseWeight& weight : plan.dense) {
    const checkpoint::FileRange& range = weight.stored.range;
    if (range.file == copy.of) add_end(range.offset + range.bytes);
  }
  for (const families::Sample& sample : families::samples_in(model, copy.of))
    samples.add({sample.range.offset, sample.range.offset + sample.range.bytes});
  samples = samples.within(copy.extents);
  return copy.is_part ? samples.within(streamed_in(plan, copy.of)) : samples;
}

}  // namespace

bool lies_in(const checkpoint::File& file, const fs::path& mirror) {
  return fs::absolute(file.path).lexically_normal() ==
         checkpoint::mirror_folder(mirror) / file.path.filename();
}

std::vector<Copy> find_copies(const fs::path& mirror, const families::Model& model) {
  const std::vector<checkpoint::File>& files = model.plan.files;
  std::error_code error;
  const bool names_the_copy = fs::is_regular_file(mirror, error) && files.size() == 1;
  if (error) base::fail("cannot open the mirror {}: {}", mirror.string(), error.message());
  const fs::path folder = checkpoint::mirror_folder(mirror);
  std::vector<Copy> copies;
  bool has_shards = false;
  for (std::uint32_t i = 0; i < files.size(); ++i) {
    const fs::path whole = names_the_copy ? mirror : folder / files[i].path.filename();
    if (!names_the_copy && lies_in(files[i], mirror)) {
      has_shards = true;
    } else if (checkpoint::is_present(whole)) {
      copies.push_back({i, InputFile(whole).file()});
      copies.back().extents.add({0, files[i].bytes});
    } else if (const fs::path part = part_path(folder, model, i); checkpoint::is_present(part)) {
      copies.push_back({.of = i, .file = InputFile(part).file(), .is_part = true});
    }
  }
  // After the files' times, so that a change to either shows in a later time.
  std::optional<Index> index;
  if (!names_the_copy) index = read_index(folder, model, Whose::kAnyOnes);
  for (Copy& copy : copies) {
    if (copy.file.bytes != files[copy.of].bytes) {
      base::fail("{}: it differs from {}, having {} bytes and not {}; copy it again",
                 copy.file.path.string(), files[copy.of].path.string(), copy.file.bytes,
                 files[copy.of].bytes);
    }
    if (index && copy.is_part) copy.extents = (*index)[copy.of];
  }
  std::erase_if(copies, [](const Copy& copy) { return copy.extents.bytes() == 0; });
  if (copies.empty() && !has_shards) {
    base::fail("the mirror {} holds none of the model's files, such as {}", mirror.string(),
               files.front().path.filename().string());
  }
  return copies;
}

void compare_samples(const Copy& copy, const checkpoint::File& original,
                     const families::Model& model) {
  compare(copy, original, choose_samples(copy, model), [](std::uint64_t) {});
}

void compare_all(const Copy& copy, const checkpoint::File& original,
                 const std::function<void(std::uint64_t)>& on_bytes) {
  compare(copy, original, copy.extents, on_bytes);
}

std::vector<Copy> check(const fs::path& mirror, const families::Model& model) {
  std::vector<Copy> copies = find_copies(mirror, model);
  for (const Copy& copy : copies) compare_samples(copy, model.plan.files[copy.of], model);
  return copies;
}

}  // namespace larder::mirror
