#pragma once

#include <string>

#include "core/arch.h"
#include "core/digest.h"
#include "core/problem.h"

namespace attune {

// Every code object holds, beside its attention entry, this one, which folds the splits' partial results.
inline constexpr const char* kCombineEntry = "attune_combine";
inline constexpr int kCombineThreads = 256;

// A compiled variant, with all that it takes to launch it.
struct Kernel {
  Arch arch = Arch::kGfx942;
  Problem problem;
  std::string schedule;  // The Schedule's name. Only the templates interpret it.
  std::string entry;
  int threads = 0;
  int rows_per_workgroup = 0;    // A row is one query token of one query head.
  int keys_per_block = 0;        // Splits begin at multiples of this.
  int dynamic_shared_bytes = 0;  // To request at launch. AMD kernels declare their LDS, and have 0 here.
  // If not 0, the kernel is persistent: this many workgroups for each compute unit share out the grid.
  int resident_workgroups = 0;
  // Whether a ragged batch's splits are shared out by length, and not equally among its sequences.
  bool balances_splits = false;
  std::string contract;  // Its contract_name, as of the attune that compiled it.
  std::string code;      // An AMD code object, a cubin, or PTX text.

  bool operator==(const Kernel&) const = default;
};

// What a Measurement records of the code that it ran.
inline std::string code_digest(const Kernel& kernel) { return digest(kernel.code); }

}  // namespace attune
