#include <fcntl.h>

#include "services/cli/benchmark/limits.h"
#include "services/cli/diagnosis/findings.h"
#include "shared/base/descriptor.h"
#include "shared/base/error.h"
#include "shared/base/host.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr double kLeastGoodRate = 1e9;

// A virtual disk calls itself rotating, whatever lies behind it.
std::string kind_of(const fs::path& path) {
  const base::Descriptor file(::open(path.c_str(), O_PATH | O_CLOEXEC));
  const std::optional<fs::path> drive = base::drive_of(file.get());
  if (!drive) return "no one block device";
  const std::string name = drive->filename();
  if (name.starts_with("nvme")) return name + ", NVMe";
  if (!name.starts_with("sd")) return name + ", a virtual device";
  return name +
         (base::queue_number(file.get(), "rotational") == 1 ? ", a rotating disk" : ", an SSD");
}

}  // namespace

void examine_drive(const fs::path& path, Findings& findings) {
  if (!fs::exists(path)) return examine_drive(fs::absolute(path).parent_path(), findings);
  const bool is_file = fs::is_regular_file(path);
  const std::string place =
      fmt::format("{} is on {}", (is_file ? path.parent_path() : path).string(), kind_of(path));
  const std::optional<double> rate = is_file ? disk_rate(path) : disk_rate_at(path);
  if (!rate) {
    findings.push_back({"O_DIRECT",
                        place + (is_file ? ", and refuses it" : ", and refuses it or a test file"),
                        Level::kWarning, "reads pass through the page cache, which costs a copy",
                        "keep models on ext4 or XFS: HF_HOME=/FOLDER larder pull MODEL"});
    return;
  }
  findings.push_back({"O_DIRECT", "available"});
  findings.push_back({"drive", fmt::format("{} · {:.2f} GB/s", place, *rate / 1e9)});
  if (*rate >= kLeastGoodRate) return;
  findings.back().level = Level::kWarning;
  findings.back().cost =
      fmt::format("a token that misses 1 GB of experts waits {:.1f} s", 1e9 / *rate);
  findings.back().remedy = "add an NVMe drive: larder mirror MODEL --to /FOLDER";
}

}  // namespace larder::cli
