#include "services/cli/hub/documents.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shared/base/error.h"
#include "shared/base/json.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMaxFileBytes = 1ULL << 44;

std::string safe_path(const base::Json& value, std::string_view source) {
  auto path = value.get<std::string>();
  const std::string framed = "/" + path + "/";
  const auto holds = [&](const char* part) { return framed.find(part) != std::string::npos; };
  if (holds("//") || holds("/./") || holds("/../") || holds("\\") ||
      std::ranges::any_of(path, [](unsigned char byte) { return byte < ' '; })) {
    base::fail("{}: unsafe file name {}", source, base::dump_json(value));
  }
  return path;
}

Blob parse_blob(const base::Json& entry, std::string_view source) {
  const bool large = entry.contains("lfs") && !entry.at("lfs").is_null();
  Blob blob{(large ? entry.at("lfs") : entry).at("oid").get<std::string>(),
            entry.at("size").get<std::uint64_t>()};
  if (!is_hex(blob.hash, large ? kSha256Digits : kSha1Digits)) blob.hash.clear();
  if (blob.bytes > kMaxFileBytes) base::fail("{}: a file of {} bytes", source, blob.bytes);
  return blob;
}

[[noreturn]] void fail_shape(std::string_view source, const base::Json::exception& error) {
  base::fail("{}: unexpected JSON: {}", source, error.what());
}

}  // namespace

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string parse_commit(std::string_view text, std::string_view source) try {
  auto commit = base::parse_json(text, source).at("sha").get<std::string>();
  if (!is_hex(commit, kSha1Digits)) base::fail("{}: '{:.80}' is not a commit", source, commit);
  return commit;
} catch (const base::Json::exception& error) {
  fail_shape(source, error);
}

Listing parse_listing(std::string_view text, std::string_view source) try {
  Listing listing;
  for (const base::Json& entry : base::parse_json(text, source)) {
    if (entry.at("type") != "file") continue;
    listing[safe_path(entry.at("path"), source)] = parse_blob(entry, source);
  }
  return listing;
} catch (const base::Json::exception& error) {
  fail_shape(source, error);
}

std::string print_listing(const Listing& listing) {
  base::Json entries = base::Json::array();
  for (const auto& [path, blob] : listing) {
    base::Json entry = {{"type", "file"}, {"path", path}, {"size", blob.bytes}};
    (blob.hash.size() == kSha256Digits ? entry["lfs"] : entry)["oid"] = blob.hash;
    entries.push_back(std::move(entry));
  }
  return base::dump_json(entries);
}

std::set<std::string> read_shard_names(const std::filesystem::path& index) try {
  const base::Json document = base::read_json(index);
  std::set<std::string> names;
  for (const base::Json& name : document.at("weight_map")) {
    names.insert(safe_path(name, index.string()));
  }
  return names;
} catch (const base::Json::exception& error) {
  fail_shape(index.string(), error);
}

}  // namespace larder::cli
