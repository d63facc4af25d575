#include <stdexcept>
#include <string>

#include "kernels/kernels.h"

#ifdef __x86_64__
#include "kernels/x86/targets.h"
#elif defined(__aarch64__)
#include <sys/auxv.h>

#include "kernels/arm/targets.h"
#endif

namespace larder::kernels {
namespace {

// A build with LARDER_NATIVE has one instruction set beside the reference.
#ifdef LARDER_ONLY_ISA
constexpr std::string_view kOnlyIsa = LARDER_ONLY_ISA;
#else
constexpr std::string_view kOnlyIsa;
#endif

constexpr bool is_built(std::string_view isa) { return kOnlyIsa.empty() || isa == kOnlyIsa; }

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#ifdef __x86_64__
  // These also ask whether the operating system saves the registers.
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    if constexpr (is_built("avx512")) {
      if (__builtin_cpu_supports("avx512vnni")) supported.push_back(&x86::kAvx512);
    }
    if constexpr (is_built("avx512bw")) supported.push_back(&x86::kAvx512Bw);
  }
  // Every CPU with these two has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if constexpr (is_built("avxvnni")) {
      if (__builtin_cpu_supports("avxvnni")) supported.push_back(&x86::kAvxVnni);
    }
    if constexpr (is_built("avx2")) supported.push_back(&x86::kAvx2);
  }
#elif defined(__aarch64__)
  if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if constexpr (is_built("i8mm")) {
      if ((::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) supported.push_back(&arm::kI8mm);
    }
    if constexpr (is_built("neon")) supported.push_back(&arm::kNeon);
  }
#endif
  supported.push_back(&reference_kernels());
  return supported;
}

const Kernels& select_kernels(std::string_view name) {
  std::string names;
  for (const Kernels* kernels : supported_kernels()) {
    if (name.empty() || name == kernels->name) return *kernels;
    names.append(names.empty() ? "" : ", ").append(kernels->name);
  }
  if (!is_built(name)) {
    throw std::runtime_error("this build leaves out --isa " + std::string(name) + "; it has " +
                             names + ". scripts/build builds every instruction set");
  }
  throw std::runtime_error("this CPU cannot run --isa " + std::string(name) + "; it has " + names);
}

}  // namespace larder::kernels
