// What tells a checkpoint from every other, its own fine-tunes too: the config and the headers,
// every dense byte, and a sample of each matrix of each expert and table. It does not depend on any
// setting but `share`, so it leaves a draft head out, which changes no answer.
//
// Saved state is named by it. A change to the batches, the samples or the hashing is therefore a
// change of format.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "shared/families/model.h"

namespace larder::families {

// The unit in which a dense weight is read and hashed: whole panels from this row on, or the last
// rows; all of one that is rebuilt.
StoredMatrix dense_batch(const DenseWeight& weight, std::uint64_t first_row);

struct DenseBatch {
  WeightId weight = 0;
  std::uint64_t first_row = 0;
};

// All of the plan's, in its order.
std::vector<DenseBatch> dense_batches(const LoadPlan& plan);

struct Sample {
  checkpoint::FileRange range;
  const StoredMatrix* matrix = nullptr;
  std::uint32_t expert = 0;  // counted through all layers; kTable for a table's
  std::uint32_t index = 0;   // among that expert's samples
  bool is_drafts = false;

  static constexpr std::uint32_t kTable = UINT32_MAX;
};

// Those that lie in one of the plan's files, ascending.
std::vector<Sample> samples_in(const Model& model, std::uint32_t file);

// Brings them into the page cache, for whoever reads them next. The plan's files are open.
void prefetch_samples(const Model& model, const std::function<bool()>& goes_on);

// Sums of hashes, so the order of the reads does not matter. Refers to the model.
class Digests {
 public:
  explicit Digests(const Model& model);

  // The numbers or the scales of one batch.
  void add_dense(const DenseWeight& weight, const checkpoint::FileRange& range,
                 std::string_view bytes);

  // These read the open `file`, which stands for the plan's at that index, and throw if they
  // cannot.
  void read_dense(std::uint32_t index, const checkpoint::File& file);
  void read_samples(std::uint32_t index, const checkpoint::File& file);

  Digests& operator+=(const Digests& other);

  std::uint64_t identity() const;
  // Of all that was added from each, a draft head's weights too.
  std::span<const std::uint64_t> files() const { return files_; }
  // Of each one's formats and samples, wherever they lie.
  std::span<const std::uint64_t> experts() const { return experts_; }

 private:
  void add(const checkpoint::FileRange& range, std::uint64_t hash, bool is_drafts);

  const Model* model_;
  std::uint64_t own_ = 0;
  std::vector<std::uint64_t> files_;
  std::vector<std::uint64_t> experts_;
};

// These read the dense weights, for those who have no loader to do it.
std::uint64_t read_file_digest(const Model& model, std::uint32_t index,
                               const checkpoint::File& file);
std::uint64_t read_identity(const Model& model);

}  // namespace larder::families
