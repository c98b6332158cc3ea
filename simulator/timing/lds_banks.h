#pragma once

#include "simulator/chip.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

struct BankCycles {
  int total = 0;
  int conflicts = 0;  // The part of the total that a better layout would save.
};

// LDS serves a wave in phases of a few lanes each. A phase takes as many cycles as the most different dwords
// that its lanes want from one bank.
BankCycles bank_cycles(Arch arch, const Access& access);

}  // namespace attune::sim
