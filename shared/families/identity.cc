#include "shared/families/identity.h"

#include <fcntl.h>

#include <algorithm>
#include <cassert>

#include "shared/base/hash.h"
#include "shared/checkpoint/input_file.h"

namespace larder::families {
namespace {

using checkpoint::FileRange;

constexpr std::uint64_t kBatchBytes = 2 * base::kMiB;
constexpr std::uint64_t kSampleBytes = 2 * base::kKiB;
constexpr std::uint32_t kTableSamples = 16;  // of each shard

// From the middle of one of `count` equal parts.
FileRange sample_of(const FileRange& range, std::uint32_t index = 0, std::uint32_t count = 1) {
  const std::uint64_t bytes = std::min(kSampleBytes, range.bytes);
  const std::uint64_t half_part = (range.bytes - bytes) / count / 2;
  return {range.file, range.offset + (2 * index + 1) * half_part, bytes};
}

}  // namespace

StoredMatrix dense_batch(const DenseWeight& weight, std::uint64_t first_row) {
  using kernels::kPanelRows;
  const StoredMatrix& stored = weight.stored;
  if (weight.is_rebuilt()) return stored;
  const std::uint64_t panels =
      kBatchBytes / (kPanelRows * kernels::row_bytes(stored.type, stored.columns));
  return stored.slice_rows(first_row, std::min(std::max<std::uint64_t>(1, panels) * kPanelRows,
                                               stored.rows - first_row));
}

std::vector<DenseBatch> dense_batches(const LoadPlan& plan) {
  std::vector<DenseBatch> batches;
  for (WeightId id = 0; id < plan.dense.size(); ++id) {
    const DenseWeight& weight = plan.dense[id];
    for (std::uint64_t row = 0; row < weight.stored.rows; row += dense_batch(weight, row).rows)
      batches.push_back({id, row});
  }
  return batches;
}

std::vector<Sample> samples_in(const Model& model, std::uint32_t file) {
  std::vector<Sample> samples;
  const auto add = [&](const FileRange& range, Sample sample) {
    sample.range = range;
    if (range.file == file && range.bytes > 0) samples.push_back(sample);
  };
  const std::size_t own_layers = model.own_expert_layers();
  std::uint32_t id = 0;
  for (std::size_t layer = 0; layer < model.plan.layers.size(); ++layer) {
    for (const Expert& expert : model.plan.layers[layer].experts) {
      std::uint32_t index = 0;
      for (const StoredMatrix& part : expert.parts) {
        for (const FileRange& range : {part.range, part.scales})
          add(sample_of(range), {{}, &part, id, index++, layer >= own_layers});
      }
      ++id;
    }
  }
  for (const RowTable& table : model.plan.tables) {
    for (const StoredMatrix& shard : table.shards) {
      for (std::uint32_t i = 0; i < kTableSamples; ++i) {
        for (const FileRange& range : {shard.range, shard.scales})
          add(sample_of(range, i, kTableSamples), {{}, &shard, Sample::kTable, i});
      }
    }
  }
  std::ranges::sort(samples, {}, [](const Sample& sample) { return sample.range.offset; });
  return samples;
}

void prefetch_samples(const Model& model, const std::function<bool()>& goes_on) {
  for (std::uint32_t file = 0; file < model.plan.files.size(); ++file) {
    for (const Sample& sample : samples_in(model, file)) {
      if (!goes_on()) return;
      ::posix_fadvise(model.plan.files[file].held->get(), sample.range.offset, sample.range.bytes,
                      POSIX_FADV_WILLNEED);
    }
  }
}

Digests::Digests(const Model& model) : model_(&model), files_(model.plan.files.size()) {
  for (const ExpertLayer& layer : model.plan.layers)
    experts_.resize(experts_.size() + layer.experts.size());
}

void Digests::add(const FileRange& range, std::uint64_t hash, bool is_drafts) {
  const std::uint64_t placed = base::Hash().add(hash).add(range.file).add(range.offset).value();
  files_.at(range.file) += placed;
  if (!is_drafts) own_ += placed;
}

void Digests::add_dense(const DenseWeight& weight, const FileRange& range, std::string_view bytes) {
  assert(bytes.size() == range.bytes);
  add(range, base::Hash().add(bytes).add(hash_format(weight.stored)).value(),
      weight.id.layer >= model_->own_layers());
}

void Digests::read_dense(std::uint32_t index, const checkpoint::File& file) {
  std::vector<FileRange> ranges;
  std::vector<const DenseWeight*> owners;
  for (const auto [id, first_row] : dense_batches(model_->plan)) {
    const StoredMatrix batch = dense_batch(model_->plan.dense[id], first_row);
    for (const FileRange& range : {batch.range, batch.scales}) {
      if (range.file != index || range.bytes == 0) continue;
      ranges.push_back(range);
      owners.push_back(&model_->plan.dense[id]);
    }
  }
  checkpoint::InputFile(file).read_each(ranges, [&](std::size_t i, std::string_view bytes) {
    add_dense(*owners[i], ranges[i], bytes);
  });
}

void Digests::read_samples(std::uint32_t index, const checkpoint::File& file) {
  const std::vector<Sample> samples = samples_in(*model_, index);
  std::vector<FileRange> ranges(samples.size());
  std::ranges::transform(samples, ranges.begin(), &Sample::range);
  checkpoint::InputFile(file).read_each(ranges, [&](std::size_t i, std::string_view bytes) {
    const Sample& sample = samples[i];
    const std::uint64_t hash =
        base::Hash().add(bytes).add(hash_format(*sample.matrix)).add(sample.index).value();
    add(sample.range, hash, sample.is_drafts);
    if (sample.expert != Sample::kTable) experts_[sample.expert] += hash;
  });
}

Digests& Digests::operator+=(const Digests& other) {
  assert(model_ == other.model_);
  own_ += other.own_;
  std::ranges::transform(files_, other.files_, files_.begin(), std::plus());
  std::ranges::transform(experts_, other.experts_, experts_.begin(), std::plus());
  return *this;
}

std::uint64_t Digests::identity() const {
  return base::Hash().add(model_->fingerprint).add(model_->plan.settings_hash).add(own_).value();
}

std::uint64_t read_file_digest(const Model& model, std::uint32_t index,
                               const checkpoint::File& file) {
  Digests digests(model);
  digests.read_samples(index, file);
  digests.read_dense(index, file);
  return digests.files()[index];
}

std::uint64_t read_identity(const Model& model) {
  Digests digests(model);
  for (std::uint32_t i = 0; i < model.plan.files.size(); ++i) {
    digests.read_samples(i, model.plan.files[i]);
    digests.read_dense(i, model.plan.files[i]);
  }
  return digests.identity();
}

}  // namespace larder::families
