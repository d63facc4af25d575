// A file's hash, as the hub works it out.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "services/cli/hub/documents.h"
#include "services/cli/terminal/progress.h"
#include "shared/base/descriptor.h"

struct evp_md_ctx_st;

namespace larder::cli {

class Digest {
 public:
  explicit Digest(Blob expected);

  void add(std::string_view piece);
  // The rest of a file. Returns how many bytes that was. Throws Stopped.
  std::uint64_t add(const base::Descriptor& file, const std::filesystem::path& path,
                    Progress& progress);

  // Nothing may follow.
  bool matches();

 private:
  Blob expected_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// What the hub listed for a file, if its download left that: as the name of a blob in the cache, or
// in the notes that `hf download --local-dir` keeps.
std::optional<std::string> noted_hash(const std::filesystem::path& path);

}  // namespace larder::cli
