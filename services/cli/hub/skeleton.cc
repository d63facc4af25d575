#include "services/cli/hub/skeleton.h"

#include <algorithm>
#include <fstream>

#include "services/cli/terminal/output.h"
#include "shared/base/units.h"
#include "shared/checkpoint/generation_settings.h"
#include "shared/checkpoint/input_file.h"
#include "shared/families/config.h"
#include "shared/families/family.h"
#include "shared/text/tokenizer.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using checkpoint::Checkpoint;
using checkpoint::GgufEntry;
using checkpoint::Vocabulary;

constexpr std::uint64_t kMostSmallFileBytes = 256 * base::kMiB;
constexpr std::size_t kMostOthersJudged = 64;

std::string replace_all(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

auto noting_failure(std::exception_ptr& failure, const auto& work) try {
  return work();
} catch (const base::Error&) {
  failure = std::current_exception();
  throw;
}

}  // namespace

Skeleton::Skeleton(const HubName& name) : name_(name), remote_(name.repo) {
  std::string folder = fs::absolute(fs::temp_directory_path()) / "larder-headers-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) base::fail_errno("cannot create {}", folder);
  folder_ = folder;
}

Skeleton::~Skeleton() {
  std::error_code error;
  fs::remove_all(folder_, error);
}

fs::path Skeleton::copy_of(const std::string& file) const {
  return placed_.contains(file) && !holds_weights(file) ? folder_ / file : fs::path();
}

fs::path Skeleton::place(const std::string& file) {
  fs::path path = folder_ / file;
  if (placed_.contains(file)) return path;
  const std::uint64_t bytes = remote_.listing().at(file).bytes;
  if (!holds_weights(file) && bytes > kMostSmallFileBytes)
    base::fail("{} has {}, over the limit of {}", file, base::format_bytes(bytes),
               base::format_bytes(kMostSmallFileBytes));
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path) << (holds_weights(file) ? "" : reader_.read(file, 0, bytes))
                            << std::flush))
    base::fail_errno("cannot write {}", path.string());
  fs::resize_file(path, bytes);
  placed_.insert(file);
  return path;
}

FileChoice Skeleton::choose() {
  return choose_files(name_, remote_.sizes(),
                      [this](const std::string& file) { return place(file); });
}

Checkpoint Skeleton::read_headers(const FileChoice& choice, Vocabulary vocabulary) {
  noting_failure(failure_, [&] {
    const std::vector<std::string> files = choice.all_files();
    std::vector<Range> starts;
    starts.reserve(files.size());
    for (const std::string& file : files) {
      if (placed_.contains(file)) continue;
      starts.push_back(
          {file, 0, holds_weights(file) ? RemoteReader::kLeastWindowBytes : kMostSmallFileBytes});
    }
    reader_.prefetch(starts);
    for (const std::string& file : files) place(file);
  });
  const auto fetch = [this](const fs::path& path, std::uint64_t offset, std::uint64_t bytes) {
    // The setting `mmproj` may name a local file.
    if (!placed_.contains(path.lexically_relative(folder_)))
      return checkpoint::InputFile(path).read(offset, bytes);
    return noting_failure(
        failure_, [&] { return reader_.read(path.lexically_relative(folder_), offset, bytes); });
  };
  return checkpoint::open(choice.entry.empty() ? folder_ : folder_ / choice.entry, vocabulary,
                          {.fetch = fetch});
}

families::Model Skeleton::describe(const base::LoadOptions& options, const CheckpointCheck& check) {
  const FileChoice choice = choose();
  // Another quantization has the same family and tokenizer, so it helps only with the tensors.
  bool others_may_help = true;
  std::string objection;  // to the settings, or to the use
  try {
    const Checkpoint checkpoint = read_headers(choice, Vocabulary::kRead);
    others_may_help = false;
    families::recognise(families::Config(checkpoint));
    const text::Tokenizer tokenizer(checkpoint);
    checkpoint::read_generation_settings(checkpoint);
    others_may_help = true;
    try {
      if (check) check(checkpoint);
      families::Model model = families::describe(checkpoint, options);
      if (failure_) std::rethrow_exception(failure_);  // while a tower was read
      model.senses.why_blind = replace_all(model.senses.why_blind, folder_, name_.repo);
      return model;
    } catch (const base::Error& error) {
      if (failure_) throw;
      objection = error.what();
    }
    families::describe(checkpoint);
  } catch (const base::Error& error) {
    if (failure_) std::rethrow_exception(failure_);
    throw Unservable(replace_all(error.what(), folder_, name_.repo) +
                     (others_may_help ? suggest_others(choice) : ""));
  }
  throw base::Error(replace_all(objection, folder_, name_.repo));
}

std::string Skeleton::suggest_others(const FileChoice& refused) {
  const checkpoint::FileSizes files = remote_.sizes();
  std::vector<GgufEntry> others = checkpoint::find_ggufs(files);
  std::erase_if(others, [&](const GgufEntry& entry) {
    return entry.role != checkpoint::GgufRole::kModel ||
           std::ranges::count(refused.files, entry.path) > 0;
  });
  if (others.empty()) return "";
  std::ranges::stable_sort(others, {}, &GgufEntry::bytes);
  const std::size_t count = std::min(others.size(), kMostOthersJudged);
  print_note(fmt::format("That model cannot be served; reading the headers of {} more", count));

  std::vector<std::pair<GgufEntry, FileChoice>> whole;
  std::vector<Range> starts;  // their headers are about as long as the refused one's
  const std::uint64_t start_bytes =
      std::max(RemoteReader::kLeastWindowBytes, reader_.read_bytes(refused.entry));
  for (const GgufEntry& entry : std::span(others).first(count)) {
    try {
      whole.emplace_back(entry, choose_shards(name_.repo, entry, files));
      starts.push_back({whole.back().second.entry, 0, start_bytes});
    } catch (const NoSuchModel&) {
      continue;  // it lacks a shard
    }
  }
  std::vector<GgufEntry> working;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    try {
      if (i % kMostRequestsAtOnce == 0) {
        const std::size_t batch = std::min(kMostRequestsAtOnce, starts.size() - i);
        noting_failure(failure_, [&] { reader_.prefetch(std::span(starts).subspan(i, batch)); });
      }
      families::describe(read_headers(whole[i].second, Vocabulary::kSkip));
      working.push_back(whole[i].first);
    } catch (const base::Error& error) {
      if (failure_) return fmt::format("\nIts other models could not be read: {}", error.what());
    }
  }
  if (working.empty()) return fmt::format("\nNone of the {} others can be served either.", count);
  return fmt::format("\nThese can be served, as {}:TAG{}", name_.repo, list_tags(working, files));
}

}  // namespace larder::cli
