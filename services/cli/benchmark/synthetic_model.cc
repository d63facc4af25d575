#include "services/cli/benchmark/synthetic_model.h"

#include <fcntl.h>

#include <cmath>
#include <numeric>
#include <random>

#include "kernels/reference/encode.h"
#include "services/cli/terminal/progress.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/units.h"
#include "shared/base/write_file.h"

namespace larder::cli {
namespace {

using checkpoint::GgufHeader;
using kernels::WeightType;

// Quantizing every block would take minutes, so a tensor's are drawn from this many runs of them.
constexpr std::size_t kDistinctRuns = 1021;
constexpr std::size_t kRunColumns = 256;

void add_tokenizer(GgufHeader& header) {
  std::vector<std::string> tokens{"<unk>", "<s>", "</s>"};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  while (tokens.size() < kSyntheticVocabulary)
    tokens.push_back(fmt::format("\u2581{}", tokens.size()));
  header.add("general.name", "synthetic");
  header.add("tokenizer.ggml.model", "llama");
  header.add("tokenizer.ggml.tokens", tokens);
  header.add("tokenizer.ggml.scores", std::vector<float>(kSyntheticVocabulary));
}

// Nothing here encodes MXFP4, but any codes will do, under an exponent that gives the deviation.
void draw_mxfp4(float deviation, std::mt19937& random, std::string& blocks) {
  constexpr float kCodesDeviation = 2.93F;
  const auto exponent = 127 + std::lround(std::log2(deviation / kCodesDeviation));
  for (std::size_t at = 0; at < blocks.size(); ++at)
    blocks[at] = static_cast<char>(
        at % kernels::info(WeightType::kMXFP4).block_bytes == 0 ? exponent : random());
}

std::string distinct_runs(const Blueprint::Tensor& tensor, std::mt19937& random) {
  std::vector<float> values(kDistinctRuns * kRunColumns);
  std::string blocks(kernels::row_bytes(tensor.type, values.size()), '\0');
  if (tensor.type == WeightType::kMXFP4) {
    draw_mxfp4(tensor.deviation, random, blocks);
    return blocks;
  }
  std::normal_distribution<float> normal;
  for (float& value : values) value = tensor.mean + tensor.deviation * normal(random);
  kernels::encode_row(tensor.type, values, reinterpret_cast<std::byte*>(blocks.data()));
  return blocks;
}

void write_model(const std::filesystem::path& path, const base::Descriptor& file,
                 Blueprint& blueprint) {
  auto& [header, tensors] = blueprint;
  add_tokenizer(header);
  std::vector<std::uint64_t> sizes;
  sizes.reserve(tensors.size());
  for (const Blueprint::Tensor& tensor : tensors) {
    sizes.push_back(base::round_up(header.add_tensor(tensor.name, tensor.type, tensor.shape),
                                   GgufHeader::kAlignmentBytes));
  }
  const std::string start = header.bytes();
  const std::uint64_t total = std::reduce(sizes.begin(), sizes.end(), start.size());
  if (std::filesystem::space(path).available < total) {
    base::fail("{} has no room for a model of {}; give --layers or --folder",
               path.parent_path().string(), base::format_bytes(total));
  }

  Progress progress("writing a synthetic model", Progress::Unit::kBytes);
  std::uint64_t written = 0;
  const auto write = [&](std::string_view bytes) {
    check_stop_signals();
    base::write_at(file, path, written, bytes);
    progress.show(written += bytes.size(), total);
  };
  write(start);
  std::mt19937 random;
  std::string piece;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string blocks = distinct_runs(tensors[i], random);
    const std::size_t run_bytes = blocks.size() / kDistinctRuns;
    for (std::uint64_t left = sizes[i]; left > 0; left -= piece.size()) {
      for (piece.clear(); piece.size() < std::min(left, base::kMiB);) {
        piece.append(blocks, random() % kDistinctRuns * run_bytes, run_bytes);
      }
      piece.resize(std::min<std::uint64_t>(left, piece.size()));
      write(piece);
    }
  }
  // Or the first reads would be timed beside the writing back.
  if (::fdatasync(file.get()) != 0) base::fail_errno("cannot write {}", path.string());
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace

SyntheticModel::SyntheticModel(const std::filesystem::path& folder, Blueprint blueprint) {
  constexpr std::string_view kSuffix = ".gguf";
  std::string name = (absolute(folder) / "larder-bench-XXXXXX").concat(kSuffix);
  const base::Descriptor file(::mkostemps(name.data(), kSuffix.size(), O_CLOEXEC));
  if (!file) base::fail_errno("cannot create a model in {}", folder.string());
  path_ = name;
  try {
    write_model(path_, file, blueprint);
  } catch (...) {
    remove();
    throw;
  }
}

void SyntheticModel::remove() const noexcept { ::unlink(path_.c_str()); }

}  // namespace larder::cli
