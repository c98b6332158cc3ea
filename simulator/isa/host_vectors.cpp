#include "simulator/isa/host_vectors.h"

#include <cstdlib>

namespace attune::sim {

bool host_has_avx2() {
#if defined(__x86_64__)
  // Every processor that has the first two has F16C.
  static const bool kHasAvx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                               __builtin_cpu_supports("bmi2") &&
                               std::getenv("ATTUNE_SIM_PORTABLE") == nullptr;
  return kHasAvx2;
#else
  return false;
#endif
}

}  // namespace attune::sim
