#include <fcntl.h>

#include <algorithm>
#include <set>

#include "services/cli/benchmark/limits.h"
#include "services/cli/diagnosis/findings.h"
#include "services/cli/hub/digest.h"
#include "services/cli/hub/hub.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/instance.h"
#include "shared/checkpoint/file_names.h"
#include "shared/mirror/copies.h"
#include "shared/store/budget.h"
#include "shared/text/tokenizer.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using enum Level;

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

std::string download_again(const fs::path& path) {
  const std::string name = checkpoint::hub_name(path);
  return name.empty() ? "download the model again" : "larder pull " + shell_word(name);
}

// The shards, and what lies beside them.
std::set<fs::path> files_of(const checkpoint::Checkpoint& checkpoint) {
  std::set<fs::path> paths;
  for (const checkpoint::File& file : checkpoint.files) paths.insert(file.path);
  if (checkpoint.format == checkpoint::Format::kGguf) return paths;
  for (const char* extension : {".json", ".jinja", ".model"}) {
    for (const fs::path& path : checkpoint::list_files(checkpoint.path, extension))
      paths.insert(path);
  }
  return paths;
}

void verify_hashes(const checkpoint::Checkpoint& checkpoint, const std::string& pull,
                   Findings& findings) {
  std::size_t right = 0, unknown = 0;
  for (const fs::path& path : files_of(checkpoint)) {
    const std::optional<std::string> hash = noted_hash(path);
    if (!hash) {
      ++unknown;
      continue;
    }
    const base::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    Progress progress(path.filename(), Progress::Unit::kBytes);
    Digest digest({*hash, fs::file_size(path)});
    digest.add(file, path, progress);
    if (digest.matches()) {
      ++right;
    } else {
      findings.push_back({"hashes", path.string() + " does not have the hub's", kProblem,
                          "answers are wrong, with no error",
                          fmt::format("rm {} && {}", shell_word(fs::canonical(path)), pull)});
    }
  }
  if (right > 0) findings.push_back({"hashes", fmt::format("{} files have the hub's", right)});
  if (unknown > 0) {
    findings.push_back({"hashes", fmt::format("the hub's are not known for {} files", unknown),
                        kWarning, "damage inside them cannot be seen",
                        "larder pull ORG/REPO, which keeps them"});
  }
}

Finding fit(const base::Instance& instance, const families::Model& model, const fs::path& path,
            const base::BudgetOptions& budget) {
  base::Host host = base::inspect_host();
  if (instance.any_service_runs()) host.available_bytes = host.ram_bytes;
  try {
    return {"budget", "it would take " +
                          base::format_bytes(store::plan_budget(model, budget, host).total_bytes)};
  } catch (const base::Error& error) {
    return {"budget", error.what(), kProblem, "it will not start",
            "larder plan " + shell_word(path)};
  }
}

// Returns its files.
std::vector<mirror::Copy> examine_mirror(const std::string& folder, const families::Model& model,
                                         const fs::path& path, bool verify,
                                         Findings& findings) try {
  std::vector<mirror::Copy> copies = mirror::check(folder, model);
  std::uint64_t bytes = 0, done = 0;
  for (const mirror::Copy& copy : copies) bytes += copy.extents.bytes();
  Progress progress(folder, Progress::Unit::kBytes);
  for (const mirror::Copy& copy : verify ? copies : std::vector<mirror::Copy>()) {
    mirror::compare_all(copy, model.plan.files[copy.of], [&](std::uint64_t more) {
      progress.show(done += more, bytes);
      check_stop_signals();
    });
  }
  findings.push_back(
      {"mirror", fmt::format("{} has {} of copies, equal {}", folder, base::format_bytes(bytes),
                             verify ? "throughout" : "in samples")});
  return copies;
} catch (const base::Error& error) {
  findings.push_back({"mirror", error.what(), kProblem, "it is refused, or gives wrong answers",
                      fmt::format("larder mirror {} --to NEW_FOLDER", shell_word(path))});
  return {};
}

}  // namespace

void examine_model(const base::Instance& instance, const base::ModelSource& source,
                   const base::LoadOptions& load, const base::BudgetOptions& budget, bool verify,
                   Findings& findings) {
  const bool is_hub_name = !fs::exists(source.model) && parse_hub_name(source.model);
  const std::string pull =
      is_hub_name ? "larder pull " + shell_word(source.model) : download_again(source.model);
  try {
    const std::optional<fs::path> local = find_local_model(source.model);
    if (!local) base::fail("{} is not downloaded, or not wholly", source.model);
    const auto checkpoint =
        checkpoint::open(*local, checkpoint::Vocabulary::kRead, {source.mirrors});
    const families::Model model = families::describe(checkpoint, load);
    const text::Tokenizer tokenizer(checkpoint);
    findings.push_back(
        {"model", fmt::format("{} · {} files · every tensor and the tokenizer are there",
                              model.family, checkpoint.files.size())});
    findings.push_back(fit(instance, model, *local, budget));
    if (verify) verify_hashes(checkpoint, pull, findings);
    std::vector<checkpoint::File> files = model.plan.files;
    for (const std::string& folder : source.mirrors) {
      for (const mirror::Copy& copy : examine_mirror(folder, model, *local, verify, findings)) {
        if (copy.extents.bytes() == copy.file.bytes) files.push_back(copy.file);
      }
    }
    for (const fs::path& path : largest_on_each_device(std::move(files)))
      examine_drive(path, findings);
  } catch (const base::Error& error) {
    findings.push_back({"model", error.what(), kProblem, "it will not start", pull});
  }
}

}  // namespace larder::cli
