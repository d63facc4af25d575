// What takes up room in the hub's cache, divided into the parts that can be named: whole models,
// and also unfinished downloads and repositories that hold no model of Larder's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace larder::cli {

using Paths = std::set<std::filesystem::path>;

struct Holding {
  enum class Kind : std::uint8_t { kModel, kUnfinished, kProjector, kOther };

  // Sets `bytes` and `modified_s`, by `files`.
  void measure();

  std::string name;
  Kind kind = Kind::kOther;
  std::filesystem::path model;  // of a kModel, as find_downloaded() gives it
  std::string stem;             // of its GGUF files; empty for the rest of the repository
  // In every revision: the snapshots' entries, and the blobs of this repository behind them. Each
  // path is real but for its last part.
  Paths files;
  std::set<std::string> projectors;  // the stems of those that it might use
  std::uint64_t bytes = 0;
  std::int64_t modified_s = 0;  // in Unix time
};

struct RepoHoldings {
  std::string repo;
  std::filesystem::path folder;  // real
  std::vector<Holding> holdings;
};

// Throws if the repository cannot be read.
RepoHoldings find_holdings(const std::string& repo);

// All but the folders, at any depth. It follows no link, unless `folder` is one.
Paths find_entries(const std::filesystem::path& folder);

// One step along a link, real but for its last part. Empty if `path` is no link.
std::filesystem::path link_target(const std::filesystem::path& path);

}  // namespace larder::cli
