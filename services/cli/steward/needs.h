// How much of `memory` a model can use.
#pragma once

#include <cstdint>

#include "shared/base/host.h"
#include "shared/base/options.h"

namespace larder::families {
struct Model;
}

namespace larder::cli {

// In bytes, and ascending.
struct Needs {
  std::uint64_t least = 0;   // to stay loaded, with one slot for each size of expert
  std::uint64_t whole = 0;   // to cache every expert; the machine's RAM, if that cannot
  std::uint64_t wanted = 0;  // for the largest chunk, the towers and `parallel` contexts too
};

// The options with the context that the model would have alone in `total_bytes`, and with no size
// that follows `memory`. Its share can then change under open conversations. Throws if the model
// does not fit even alone.
base::BudgetOptions fix_context(const families::Model& model, base::BudgetOptions options,
                                std::uint64_t total_bytes, const base::Host& host);

// Dense weights stream only if they would within `total_bytes`.
Needs measure_needs(const families::Model& model, const base::BudgetOptions& options,
                    std::uint64_t total_bytes, const base::Host& host);

// The `memory` to run with, for a share. A budget's defaults grow in steps, so a little more than
// `whole` may cache fewer experts than that does.
std::uint64_t best_within(const families::Model& model, const base::BudgetOptions& options,
                          const Needs& needs, std::uint64_t share_bytes, const base::Host& host);

}  // namespace larder::cli
