#include "services/compute/runtime/start_cpu.h"

#include "kernels/self_check.h"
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
  return {kernels, threads.value_or(base::inspect_host().cores), [&lifeline] { lifeline.tick(); }};
}

}  // namespace larder::compute
