#include "services/compute/runtime/start_cpu.h"

#include "kernels/self_check.h"
#include "services/compute/runtime/topology.h"
#include "shared/base/error.h"
#include "shared/base/host.h"

namespace larder::compute {

Cpu start_cpu(const std::string& isa, std::optional<std::uint32_t> threads,
              base::Lifeline& lifeline) {
  const kernels::Kernels& kernels = kernels::select_kernels(isa);
  if (kernels::answers_digest(kernels) != kernels::kKnownDigest) {
    base::fail("the {} kernels fail their known-answer check; try another --isa or another build",
               kernels.name);
  }
  const std::size_t count = threads.value_or(base::inspect_host().cores);
  const std::vector<Seat> seats = choose_seats(find_processors(), count);
  Seating seating;
  std::vector<unsigned> nodes;
  for (std::size_t thread = 0; thread < seats.size(); ++thread) {
    if (thread + 1 < seats.size() && seats[thread + 1].node == seats[thread].node) continue;
    seating.node_ends.push_back(thread + 1);
    nodes.push_back(seats[thread].node);
  }
  if (!seats.empty()) seating.take_seat = [seats](std::size_t thread) { take_seat(seats[thread]); };
  return {kernels, count, [&lifeline] { lifeline.tick(); }, std::move(seating),
          nodes.size() > 1 ? NodeOf(PageNodes(nodes)) : NodeOf()};
}

}  // namespace larder::compute
