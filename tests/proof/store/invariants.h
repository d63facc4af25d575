// What must be true of the weight segment between any two steps. It reads the segment without
// atomic operations, and so takes no step itself.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "services/loader/reader.h"
#include "shared/store/weight_store.h"

namespace larder::proof {

// Each check gives the invariant that is broken, or nothing.
class Invariants {
 public:
  using Breach = std::optional<std::string>;

  Invariants(const store::WeightStore& weights, std::string_view file);

  Breach check();  // after every change
  Breach check_new_read(const loader::Read& read, std::span<const loader::Read> in_flight) const;
  Breach check_at_rest() const;  // once every client has gone, and the loader has had its tick

  bool is_in_file(const kernels::Matrix& matrix, const checkpoint::FileRange& range) const;
  std::span<const store::DirectoryEntry> entries() const { return entries_; }

 private:
  store::Placement placement(store::ExpertId id) const;
  std::uint32_t pins(store::ExpertId id) const;
  const std::byte* part_start(store::ExpertId id, std::size_t part) const;
  Breach check_promises(store::ExpertId id);
  Breach check_stored(store::ExpertId id) const;
  Breach check_slot(store::ExpertId id) const;

  const store::WeightStore& weights_;
  std::string_view file_;
  std::span<const store::DirectoryEntry> entries_;
  // For each expert and client, the slot in which it has been whole under the present pin.
  std::vector<std::array<std::optional<std::uint32_t>, store::kMaxClients>> promised_;
};

}  // namespace larder::proof
