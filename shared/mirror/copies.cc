#include "shared/mirror/copies.h"

#include <algorithm>

#include "shared/base/units.h"
#include "shared/checkpoint/file_names.h"
#include "shared/checkpoint/input_file.h"
#include "shared/mirror/partial.h"

namespace larder::mirror {
namespace {

namespace fs = std::filesystem;
using checkpoint::InputFile;

constexpr std::uint64_t kSampleBytes = 16 * base::kKiB;
constexpr std::uint64_t kSamples = 1024;  // over the whole model

void compare(const Copy& copy, const families::Model& model, const Extents& wanted,
             const std::function<void(std::uint64_t)>& on_bytes) {
  const InputFile one(copy.file.path), other(model.plan.files[copy.of].path);
  if (other.file() != model.plan.files[copy.of]) other.fail("it has changed since it was opened");
  for (const Extent& extent : wanted.list()) {
    for (std::uint64_t at = extent.begin; at < extent.end; at += base::kMiB) {
      const std::uint64_t bytes = std::min(base::kMiB, extent.end - at);
      const std::string ours = one.read(at, bytes), theirs = other.read(at, bytes);
      if (ours != theirs) {
        base::fail<Differs>("{}: it differs from {}, at byte {}; copy it again",
                            copy.file.path.string(), other.file().path.string(),
                            at + (std::ranges::mismatch(ours, theirs).in1 - ours.begin()));
      }
      on_bytes(bytes);
    }
  }
}

Extents choose_samples(const Copy& copy, const families::LoadPlan& plan) {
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
  return samples;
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
  const std::optional<Index> index = names_the_copy ? std::nullopt : read_index(folder, model);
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

void compare_samples(const Copy& copy, const families::Model& model) {
  compare(copy, model, choose_samples(copy, model.plan), [](std::uint64_t) {});
}

void compare_all(const Copy& copy, const families::Model& model,
                 const std::function<void(std::uint64_t)>& on_bytes) {
  compare(copy, model, copy.extents, on_bytes);
}

std::vector<Copy> check(const fs::path& mirror, const families::Model& model) {
  std::vector<Copy> copies = find_copies(mirror, model);
  for (const Copy& copy : copies) compare_samples(copy, model);
  return copies;
}

}  // namespace larder::mirror
