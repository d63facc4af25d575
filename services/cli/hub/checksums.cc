#include "services/cli/hub/checksums.h"

#include <algorithm>

#include "services/cli/hub/digest.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/log.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/model.h"
#include "shared/store/pulled_checksums.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kChecksumStepBytes = 8 * base::kMiB;

// `ranges` ascend, and may overlap.
std::vector<store::PulledChecksum> read_checksums(const checkpoint::File& file,
                                                  const std::string& hash,
                                                  std::span<const checkpoint::FileRange> ranges) {
  const checkpoint::InputFile input(file);
  Digest digest({hash, input.bytes()});
  Progress progress("taking checksums", Progress::Unit::kBytes);
  std::vector<store::PulledChecksum> checksums;
  std::string window;  // the bytes before `end` that a range may still need
  for (std::uint64_t end = 0; end < input.bytes();) {
    check_stop_signals();
    const std::string step = input.read(end, std::min(kChecksumStepBytes, input.bytes() - end));
    digest.add(step);
    window += step;
    end += step.size();
    for (; !ranges.empty() && ranges[0].offset + ranges[0].bytes <= end;
         ranges = ranges.subspan(1)) {
      const auto bytes =
          std::as_bytes(std::span(window)).last(end - ranges[0].offset).first(ranges[0].bytes);
      checksums.push_back({ranges[0].offset, bytes.size(), store::checksum_of(bytes)});
    }
    window.erase(0, window.size() - (ranges.empty() ? 0 : end - std::min(end, ranges[0].offset)));
    progress.show(end, input.bytes());
  }
  if (!digest.matches()) {
    base::fail("{} does not have the hash that the hub gives; delete {}, and pull the model again",
               file.path.string(), std::filesystem::canonical(file.path).string());
  }
  return checksums;
}

std::optional<families::Model> try_describing(const std::filesystem::path& model) try {
  return families::describe(base::ModelSource{.model = model}, {});
} catch (const base::Error& error) {
  base::log_debug("{}", error.what());
  return std::nullopt;
}

}  // namespace

void keep_checksums(const std::filesystem::path& model) {
  const std::optional<families::Model> described = try_describing(model);
  if (!described) return;
  const std::vector<checkpoint::FileRange> all = store::checked_ranges(described->plan);
  for (std::uint32_t index = 0; const checkpoint::File& file : described->plan.files) {
    const auto own = std::ranges::equal_range(all, index++, {}, &checkpoint::FileRange::file);
    const auto path = store::pulled_checksums_path(file.path);
    const auto hash = noted_hash(file.path);
    if (path && hash && !std::filesystem::exists(*path))
      store::write_pulled_checksums(*path, read_checksums(file, *hash, {own.begin(), own.end()}));
  }
}

}  // namespace larder::cli
