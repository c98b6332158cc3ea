#pragma once

#include "simulator/isa/instruction.h"

namespace attune::sim {

// Whether the host has AVX2, FMA and F16C, and ATTUNE_SIM_PORTABLE is not set.
bool host_has_avx2();

#if defined(__x86_64__)
template <Handler kHandler>
[[gnu::target("avx2,fma,f16c,bmi2"), gnu::flatten]] void with_avx2(Wave& wave,
                                                                   const Instruction& instruction) {
  kHandler(wave, instruction);
}
#endif

// The handler, compiled for the widest vectors that the host has. Both builds give the same bits.
// Only what is inlined into it gains, so the loops that it calls are marked always_inline.
template <Handler kHandler>
Handler vectorized() {
#if defined(__x86_64__)
  if (host_has_avx2()) return &with_avx2<kHandler>;
#endif
  return kHandler;
}

}  // namespace attune::sim
