// What a mirror holds of a model's files, and whether it is the same. Everything here may wait for
// a drive, and throws an Error that names the file and the cause.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "shared/base/error.h"
#include "shared/families/model.h"
#include "shared/mirror/extents.h"

namespace larder::mirror {

class Differs : public base::Error {
 public:
  using Error::Error;
};

struct Copy {
  std::uint32_t of = 0;   // index into LoadPlan::files
  checkpoint::File file;  // as it was when `extents` held
  Extents extents;
  bool is_part = false;  // of a partial mirror
};

// Whether the model's own file is one that lies in the mirror, as when its shards are split.
bool lies_in(const checkpoint::File& file, const std::filesystem::path& mirror);

// Whole files under the names of the model's, or else the parts that `larder mirror` wrote.
std::vector<Copy> find_copies(const std::filesystem::path& mirror, const families::Model& model);

// Samples: of each matrix of every expert and table, of every dense weight, and evenly over all
// bytes. They cover a small model wholly. A partial mirror is judged by its experts and tables
// alone, which are all that is read of any mirror. `original` is the plan's file as it now is.
void compare_samples(const Copy& copy, const checkpoint::File& original,
                     const families::Model& model);

// `on_bytes` hears of each piece that is done.
void compare_all(const Copy& copy, const checkpoint::File& original,
                 const std::function<void(std::uint64_t)>& on_bytes);

// Both find_copies() and compare_samples().
std::vector<Copy> check(const std::filesystem::path& mirror, const families::Model& model);

}  // namespace larder::mirror
