#include "shared/checkpoint/file_names.h"

#include <strings.h>

#include <algorithm>
#include <optional>

#include "shared/base/error.h"
#include "shared/checkpoint/input_file.h"

namespace larder::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOf = "-of-";

// The parts of NAME-NUMBER-of-COUNT.
struct ShardName {
  std::string name, number, count;
};

bool is_number(std::string_view text) {
  return !text.empty() && text.size() <= 9 && text.find_first_not_of("0123456789") == text.npos;
}

std::optional<ShardName> parse_shard_name(const fs::path& path) {
  const std::string stem = path.stem();
  const std::size_t of = stem.rfind(kOf);
  if (of == stem.npos || of == 0) return std::nullopt;
  const std::size_t dash = stem.rfind('-', of - 1);
  if (dash == stem.npos) return std::nullopt;
  ShardName shard{stem.substr(0, dash), stem.substr(dash + 1, of - dash - 1),
                  stem.substr(of + kOf.size())};
  if (!is_number(shard.number) || !is_number(shard.count) || std::stoul(shard.count) == 0) {
    return std::nullopt;
  }
  return shard;
}

}  // namespace

std::vector<fs::path> list_files(const fs::path& folder, std::string_view extension,
                                 const Held& held) {
  const std::string wanted(extension);
  std::vector<fs::path> paths;
  for (const std::string& name : list_folder(folder, held)) {
    if (::strcasecmp(fs::path(name).extension().c_str(), wanted.c_str()) == 0 &&
        !name.starts_with('.')) {
      paths.push_back(folder / name);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

fs::path mirror_folder(const fs::path& mirror) {
  std::error_code error;
  const fs::path whole = fs::absolute(mirror).lexically_normal();
  return whole.has_filename() && !fs::is_regular_file(whole, error) ? whole : whole.parent_path();
}

fs::path find_shard(const fs::path& path, const Sources& sources) {
  return recall(sources.held, "shard", path, [&] {
    if (is_present(path)) return path;
    for (const std::string& mirror : sources.mirrors) {
      if (fs::path other = mirror_folder(mirror) / path.filename(); is_present(other)) return other;
    }
    return path;
  });
}

std::vector<fs::path> all_shards(const fs::path& path, const Sources& sources) {
  const std::optional<ShardName> shard = parse_shard_name(path);
  if (!shard) return {path};
  const std::uint64_t count = std::stoul(shard->count);
  std::vector<fs::path> paths;
  for (std::uint64_t number = 1; number <= count; ++number) {
    const std::string name =
        fmt::format("{}-{:0{}}{}{}{}", shard->name, number, shard->number.size(), kOf, shard->count,
                    path.extension().string());
    paths.push_back(find_shard(path.parent_path() / name, sources));
    if (!is_present(paths.back(), sources.held)) {
      base::fail("{}: shard {} of {} is missing", paths.back().string(), number, count);
    }
  }
  return paths;
}

std::string unsharded_stem(const fs::path& path) {
  const std::optional<ShardName> shard = parse_shard_name(path);
  return shard ? shard->name : path.stem().string();
}

// The cache's layout is models--ORG--REPO/snapshots/REVISION/FILE.
std::string hub_name(const fs::path& path) {
  constexpr std::string_view kModels = "models--";
  std::string parent;
  for (const fs::path& part : path) {
    if (part == "snapshots" && parent.starts_with(kModels)) {
      const std::string_view name = std::string_view(parent).substr(kModels.size());
      const std::size_t dashes = name.find("--");
      if (dashes == name.npos) return std::string(name);
      return fmt::format("{}/{}", name.substr(0, dashes), name.substr(dashes + 2));
    }
    parent = part;
  }
  return {};
}

}  // namespace larder::checkpoint
